//! The first process of every guest, on both engines.
//!
//! It assembles the root filesystem, starts the app, reaps orphans and serves the channel to the
//! host. It is one static file and asks nothing of the image, not even a shell.

mod app;
mod boot;
mod changes;
mod channel;
mod commands;
mod entropy;
mod fault;
mod files;
mod guest;
mod identity;
mod mounts;
mod readiness;
mod rehearsal;
mod shield;
mod usage;

use std::rc::Rc;

use anyhow::Result;

use crate::guest::Guest;

const KEPT_HEAP_BYTES: libc::c_int = 2 << 20;

/// An error here ends the guest, and reaches the host on the console.
fn main() -> Result<()> {
    // Each tunnel and each frame takes a buffer. By default the allocator hands that memory back at
    // once, and the next has to fault it in again, which costs a guest dearly.
    // SAFETY: there is no other thread yet, and any value is valid.
    unsafe { libc::mallopt(libc::M_TRIM_THRESHOLD, KEPT_HEAP_BYTES) };
    channel::serve_forever(&Rc::new(Guest::new(boot::boot()?)))
}
