//! Waiting for a descriptor that tokio has no type for.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub(crate) fn register<T: AsFd + AsRawFd>(fd: T, interest: Interest) -> io::Result<AsyncFd<T>> {
    // SAFETY: `AsFd` vouches that the descriptor is open while `fd` lives, and no caller swaps it.
    Ok(unsafe { AsyncFd::register_with_interest(fd, interest) }?)
}
