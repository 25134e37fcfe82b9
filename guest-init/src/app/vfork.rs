//! Starts a program without a copy of this process.
//!
//! On gVisor a `fork` costs an address space, and then a fault for each page that either side
//! touches. `std` avoids it only if the child has nothing to do before its `exec`.

use std::collections::BTreeMap;
use std::ffi::{CString, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::{io, ptr};

use rustix::process::{Pid, WaitOptions};

/// Where a program is looked for if there is no `PATH`.
const USUAL_PATH: &str = "/bin:/usr/bin";
const STACK_BYTES: usize = 64 << 10;

/// All that `execve` takes, made beforehand.
pub(super) struct Program {
    candidates: Vec<CString>,
    argv: Strings,
    env: Strings,
}

struct Strings {
    _owned: Vec<CString>,
    /// To each of those, and then null.
    pointers: Vec<*const c_char>,
}

struct Child<'a> {
    program: &'a Program,
    prepare: &'a dyn Fn() -> io::Result<()>,
    failure: Option<io::Error>,
}

impl Strings {
    fn new(texts: impl Iterator<Item = String>) -> io::Result<Self> {
        let owned = texts.map(CString::new).collect::<Result<Vec<_>, _>>()?;
        let pointers = owned.iter().map(|it| it.as_ptr()).chain([ptr::null()]).collect();
        Ok(Self { _owned: owned, pointers })
    }
}

impl Program {
    pub(super) fn new(
        name: &str,
        argv: &[String],
        env: &BTreeMap<String, String>,
    ) -> io::Result<Self> {
        let folders = env.get("PATH").map_or(USUAL_PATH, String::as_str).split(':');
        let candidates = match name.contains('/') || name.is_empty() {
            true => vec![name.to_owned()],
            false => folders
                .map(|it| format!("{}/{name}", if it.is_empty() { "." } else { it }))
                .collect(),
        };
        Ok(Self {
            candidates: candidates.into_iter().map(CString::new).collect::<Result<_, _>>()?,
            argv: Strings::new(argv.iter().cloned())?,
            env: Strings::new(env.iter().map(|(name, value)| format!("{name}={value}")))?,
        })
    }

    /// Returns once the program has taken the child over.
    ///
    /// # Safety
    ///
    /// `prepare` runs in the child, on this process's memory. It must make system calls only: take
    /// no lock, allocate nothing, and change no memory but its own stack.
    pub(super) unsafe fn start(&self, prepare: &dyn Fn() -> io::Result<()>) -> io::Result<Pid> {
        let mut child = Child { program: self, prepare, failure: None };
        let mut stack = Box::<[u128]>::new_uninit_slice(STACK_BYTES / size_of::<u128>());
        // So that none of our handlers runs in the child.
        let before = block_signals(true);
        // SAFETY: the stack is aligned and the child's alone. This thread stands still until the child
        // has left our memory, so `child` and the stack outlive their use and are not shared.
        let pid = unsafe {
            let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
            libc::clone(
                run_child,
                stack.as_mut_ptr_range().end.cast(),
                flags,
                (&raw mut child).cast(),
            )
        };
        let pid =
            (pid > 0).then(|| Pid::from_raw(pid)).flatten().ok_or_else(io::Error::last_os_error);
        // SAFETY: it is the set that the same call has filled.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut()) };
        match (pid?, child.failure) {
            (pid, None) => Ok(pid),
            (pid, Some(error)) => {
                let _ = rustix::process::waitpid(Some(pid), WaitOptions::empty());
                Err(error)
            }
        }
    }

    /// Returns only if no candidate can be run.
    fn execute(&self) -> io::Error {
        let mut telling = libc::ENOENT;
        for path in &self.candidates {
            // SAFETY: all three are terminated as `execve` needs, and outlive the call.
            unsafe {
                libc::execve(path.as_ptr(), self.argv.pointers.as_ptr(), self.env.pointers.as_ptr())
            };
            match io::Error::last_os_error() {
                error if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ENOTDIR)) => {}
                error if error.raw_os_error() == Some(libc::EACCES) => telling = libc::EACCES,
                error => return error,
            }
        }
        io::Error::from_raw_os_error(telling)
    }
}

extern "C" fn run_child(child: *mut c_void) -> c_int {
    // SAFETY: `start` passes its `Child`, and does not touch it until we are gone.
    let child = unsafe { &mut *child.cast::<Child>() };
    // Rust ignores the first, and tokio handles the second.
    for signal in [libc::SIGPIPE, libc::SIGCHLD] {
        // SAFETY: the child has a table of handlers of its own.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
    block_signals(false);
    child.failure = Some((child.prepare)().err().unwrap_or_else(|| child.program.execute()));
    libc::EXIT_FAILURE
}

/// All of them, or none. Returns those that were blocked before.
fn block_signals(all: bool) -> MaybeUninit<libc::sigset_t> {
    let (mut set, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: the first call fills the set that the second reads.
    unsafe {
        if all {
            libc::sigfillset(set.as_mut_ptr())
        } else {
            libc::sigemptyset(set.as_mut_ptr())
        };
        libc::pthread_sigmask(libc::SIG_SETMASK, set.as_ptr(), before.as_mut_ptr());
    }
    before
}
