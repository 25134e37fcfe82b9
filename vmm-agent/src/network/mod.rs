//! Guests' networks. Each guest has a *slot*: a namespace that routes and filters for it alone.
//!
//! ```text
//!  guest             slot namespace                 host
//!  eth0 ── tap or ── guest  [filter, NAT]  uplink ── hearthN  [NAT] ── the internet
//!          veth      resolver, metadata, channel
//! ```
//!
//! The filter lives in the slot, where a flush of the host's firewall cannot reach it. Nothing but
//! a descriptor and the VMM hold a namespace, so no link or mount outlasts those two.

mod dns;
mod firewall;
mod links;
mod metadata;
mod namespace;
mod slot;

use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result, ensure};
use hearth_protocol::{Egress, Reach};
use ipnet::Ipv4Net;

pub(crate) use self::metadata::Handler;
pub(crate) use self::slot::{Attachment, Slot};
use crate::blocking::on_own_thread;

/// The host's end of each slot's link is this plus the slot's number.
const LINK_PREFIX: &str = "hearth";

pub(crate) struct Network {
    attachment: Attachment,
    range: Ipv4Net,
    /// Numbers go round, so that the host has forgotten a slot's connections before its reuse.
    next_number: AtomicU32,
}

impl Network {
    pub(crate) async fn start(range: Ipv4Net, attachment: Attachment) -> Result<Self> {
        ensure!((12..=28).contains(&range.prefix_len()), "link_range must be a /12 to a /28");
        let network = Self { attachment, range: range.trunc(), next_number: AtomicU32::new(0) };
        on_own_thread(firewall::prepare_host).await.context("preparing the host's network")?;
        Ok(network)
    }

    /// What `egress` comes to on this host, now.
    pub(crate) async fn reach(&self, egress: &Egress) -> Result<Reach> {
        let addresses = on_own_thread(|| links::Links::open()?.addresses()).await?;
        Ok(egress.on(&addresses, self.range))
    }

    pub(crate) async fn new_slot(&self, egress: &Egress) -> Result<Slot> {
        let count = 1 << (31 - self.range.prefix_len());
        for _ in 0..count {
            let number = self.next_number.fetch_add(1, Ordering::Relaxed) % count;
            let slot = Slot::create(number, self.range, self.attachment, egress.clone()).await;
            if let Some(slot) = slot.context("making a guest's network")? {
                return Ok(slot);
            }
        }
        anyhow::bail!("all addresses of link_range {} are in use", self.range)
    }
}
