//! Turns a Dockerfile, or a ready-made image, into a stack of layers and the process to start on it.
//!
//! | Module | Owns |
//! |---|---|
//! | `dockerfile` | The language: from text to instructions, and variables |
//! | `build` | What each instruction does, and what is cached |
//! | `context`, `copy` | The zip; which files go where |
//! | `oci`, `download` | Images from registries and archives; all use of the network |
//! | `layer` | Layers on disk, and the one way to write them |
//!
//! This crate runs nothing that a Dockerfile brings: it asks a [`Runner`] for each `RUN`. All of it
//! blocks.

mod base;
mod build;
mod compression;
mod config;
mod context;
mod copy;
mod dockerfile;
mod download;
mod error;
#[cfg(any(fuzzing, test))]
pub mod fuzz;
mod layer;
mod limits;
mod oci;
mod paths;
mod tree;

pub use base::{Base, Bases, DEBIAN_SUITE};
pub use build::{Artifact, Image, MAX_LAYERS, Outcome, Runner, Site, Step, build};
pub use compression::decompress;
pub use config::Config;
pub use context::{BuildFiles, Ignore};
pub use download::{Downloads, Routes};
pub use error::BuildError;
pub use layer::{Layer, LayerId, LayerStore};
pub use limits::{Allowance, Limits};
pub use oci::IMAGE_INDEXES;
