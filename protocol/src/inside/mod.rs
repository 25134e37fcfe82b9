//! What a client can do inside a microVM: run commands, move files, and open tunnels.
//!
//! These are served at the microVM's own endpoint, under [`HEARTH_PREFIX`](crate::api::HEARTH_PREFIX),
//! to the holder of a token that names them. So their bytes pass neither the API nor its database.

mod commands;
mod fault;
mod files;

pub use commands::*;
pub use fault::{Fault, FaultCode};
pub use files::*;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantArray, VariantNames};

/// The protocol that a tunnel's request upgrades to.
pub const TUNNEL_PROTOCOL: &str = "tcp";

/// What a scoped token can name.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    Display,
    EnumString,
    VariantArray,
    VariantNames,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Operation {
    Exec,
    ReadFiles,
    WriteFiles,
    Tunnel,
    Usage,
    Keepalive,
}

/// As the guest itself sees it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    /// Of the app and all commands, those that have ended included.
    pub cpu_seconds: f64,
    pub memory_used_bytes: u64,
    pub memory_total_bytes: u64,
    /// What was written over the image.
    pub disk_used_bytes: u64,
    pub disk_total_bytes: u64,
}
