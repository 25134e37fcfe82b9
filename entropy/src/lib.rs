//! A library that has OpenSSL take each random byte from the kernel.
//!
//! OpenSSL's own generators reseed after some minutes, some thousand requests or a `fork`, and no
//! setting changes that. So every clone of a snapshot would draw the same keys. This one has no state.
//!
//! guest-init's build script compiles it, with no C library of its own: it uses that of the process
//! that loads it, be that glibc or musl. As a member of the workspace it is only linted.

#![cfg_attr(panic = "abort", no_std)]

mod addon;
mod provider;

use core::ffi::{c_int, c_long};

/// On x86-64.
const GETRANDOM: c_long = 318;
/// Up to this, the call gives all that is asked for, and no signal interrupts it.
const PIECE_BYTES: usize = 256;
const SUCCESS: c_int = 1;
const FAILURE: c_int = 0;

unsafe extern "C" {
    fn syscall(number: c_long, ...) -> c_long;
}

/// # Safety
///
/// `out` must have room for `length` bytes.
unsafe fn fill(out: *mut u8, length: usize) -> c_int {
    let mut filled = 0;
    while filled < length {
        // SAFETY: the piece lies within what the caller vouches for.
        match unsafe { syscall(GETRANDOM, out.add(filled), PIECE_BYTES.min(length - filled), 0) } {
            got @ 1.. => filled += got as usize,
            _ => return FAILURE,
        }
    }
    SUCCESS
}

/// Stands for every function that has nothing to do. In C's convention it may ignore any arguments.
extern "C" fn succeed() -> c_int {
    SUCCESS
}

#[cfg(panic = "abort")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    unsafe extern "C" {
        safe fn abort() -> !;
    }
    abort()
}
