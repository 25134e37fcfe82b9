//! What the operator can set for an agent.

use hearth_protocol::Endpoint;
use ipnet::Ipv4Net;
use serde::Deserialize;
use std::num::NonZero;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AgentConfig {
    /// The port of every microVM's endpoint. AWS's clients assume 443.
    pub endpoint_port: NonZero<u16>,
    /// A guest gets this many times its image's baseline memory and vCPUs.
    pub burst_factor: NonZero<u32>,
    /// Launches are refused when the host has less memory available than this.
    pub memory_reserve_mib: u64,
    /// Addresses for the links between the host and its guests, two for each. Never routed.
    pub link_range: Ipv4Net,
}

impl Default for AgentConfig {
    fn default() -> Self {
        Self {
            endpoint_port: const { NonZero::new(Endpoint::DEFAULT_PORT).unwrap() },
            burst_factor: const { NonZero::new(4).unwrap() },
            memory_reserve_mib: 256,
            link_range: Ipv4Net::new_assert([198, 19, 0, 0].into(), 16),
        }
    }
}
