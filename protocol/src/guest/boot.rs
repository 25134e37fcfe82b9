//! What an engine gives guest-init to start from.

use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};

/// Every guest has the same address, alone in its own network, so a snapshot is valid anywhere.
/// 192.0.0.0/29 is reserved for links like this one and clashes with no real network.
pub const GUEST_ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 0, 2);
/// The guest's router and its resolver.
pub const GATEWAY_ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 0, 1);
/// Where the guest finds its credentials, and the API for its own suspend and terminate.
pub const METADATA_ADDRESS: Ipv4Addr = Ipv4Addr::new(169, 254, 169, 254);
pub const PREFIX_LENGTH: u8 = 30;
pub const GUEST_INTERFACE: &str = "eth0";
/// Where guest-init dials the host: a vsock port on Firecracker, a port of the gateway on gVisor.
pub const CHANNEL_PORT: u16 = 1024;

/// The file, beside guest-init, that holds its [`Boot`] as JSON.
pub const BOOT_FILE: &str = "boot.json";
/// On gVisor, where the image's merged layers are mounted.
pub const IMAGE_DIR: &str = "/image";
/// Where the guest's writable disk is mounted, or is to be.
pub const SCRATCH_DIR: &str = "/scratch";
/// An empty folder for guest-init to mount on.
pub const STAGE_DIR: &str = "/stage";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Boot {
    /// A bare kernel. The first drive is the writable disk, and each later one holds layers.
    Firecracker {
        /// Kernel modules beside guest-init, in the order of loading.
        modules: Vec<String>,
        /// For each drive from the bottom up, the folders in it that are layers, likewise.
        drives: Vec<Vec<String>>,
    },
    /// The image, the disk and the network are in place.
    Gvisor,
}
