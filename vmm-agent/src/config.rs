//! What the operator can set for an agent.

use std::num::NonZero;

use hearth_images::{Limits, Routes};
use ipnet::Ipv4Net;

use crate::Domain;

#[derive(Clone, Debug)]
pub struct AgentConfig {
    /// Without one, endpoints are loopback addresses.
    pub domain: Option<Domain>,
    /// A guest gets this many times its image's baseline memory and vCPUs.
    pub burst_factor: NonZero<u32>,
    /// Launches are refused when the host has less memory available than this.
    pub memory_reserve_mib: u64,
    /// Addresses for the links between the host and its guests, two for each. Never routed.
    pub link_range: Ipv4Net,
    pub build_limits: Limits,
    pub routes: Routes,
}
