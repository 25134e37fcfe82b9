//! Trees of files on their way in and out of a guest, as tar archives. All of it blocks.
//!
//! guest-init and the client share it, so both sides keep two promises: a file appears whole or not
//! at all, and no archive writes outside the folder that it is unpacked in.

mod draft;
mod pack;
mod unpack;

use std::io;
use std::path::Path;

pub use cap_std::fs::Dir;
pub use draft::{Draft, draft_name, is_draft};
pub use pack::pack;
pub use unpack::unpack;

/// What a guest may set on a client's machine, where others must not be able to write.
pub const SAFE_MODES: u32 = 0o755;

/// A user's number and a group's.
pub type Owner = (u32, u32);

pub fn open_dir(path: &Path) -> io::Result<Dir> {
    Dir::open_ambient_dir(path, cap_std::ambient_authority())
}

/// Names the path in an error, and keeps its kind.
pub fn at(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

#[cfg(test)]
mod tests;
