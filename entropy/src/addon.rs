//! As an addon of Node, which has an OpenSSL of its own that ignores the usual configuration.

use core::ffi::{c_char, c_int, c_void};
use core::ptr;

use crate::{fill, succeed};

type Bytes = unsafe extern "C" fn(*mut u8, c_int) -> c_int;
type Nothing = extern "C" fn() -> c_int;

/// OpenSSL's `RAND_METHOD`.
#[repr(C)]
struct Method {
    seed: Nothing,
    bytes: Bytes,
    cleanup: Nothing,
    add: Nothing,
    pseudo_bytes: Bytes,
    status: Nothing,
}

static METHOD: Method = Method {
    seed: succeed,
    bytes,
    cleanup: succeed,
    add: succeed,
    pseudo_bytes: bytes,
    status: succeed,
};

unsafe extern "C" {
    /// Declared for the one function that is looked up.
    fn dlsym(
        handle: *mut c_void,
        name: *const c_char,
    ) -> Option<unsafe extern "C" fn(*const Method) -> c_int>;
}

#[unsafe(no_mangle)]
extern "C" fn napi_register_module_v1(_: *mut c_void, exports: *mut c_void) -> *mut c_void {
    // SAFETY: a null handle searches the whole process, and the method lasts as long as that: this
    // library is linked so that it is never unloaded.
    unsafe {
        if let Some(set_method) = dlsym(ptr::null_mut(), c"RAND_set_rand_method".as_ptr()) {
            set_method(&METHOD);
        }
    }
    exports
}

unsafe extern "C" fn bytes(out: *mut u8, length: c_int) -> c_int {
    // SAFETY: OpenSSL passes a buffer of that length.
    unsafe { fill(out, length.try_into().unwrap_or(0)) }
}
