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
mod shield;
mod usage;

use std::rc::Rc;

use anyhow::Result;

use crate::guest::Guest;

/// An error here ends the guest, and reaches the host on the console.
fn main() -> Result<()> {
    channel::serve_forever(&Rc::new(Guest::new(boot::boot()?)))
}
