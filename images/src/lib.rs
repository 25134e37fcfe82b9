//! Turns a zip with a Dockerfile into a stack of layers and the process to start on it.
//!
//! This crate runs nothing that a Dockerfile brings: it asks a [`Runner`] for each `RUN`.

mod base;
mod builder;
mod context;
mod copy;
mod dockerfile;
mod error;
mod layer;
mod paths;

pub use base::{Base, Bases, DEBIAN_SUITE};
pub use builder::{Image, RunError, Runner, build};
pub use context::{DOCKERFILES, Ignore};
pub use error::BuildError;
pub use layer::{Layer, LayerId, LayerStore};
