//! The packet rules of a slot and of the host. Each function acts on its thread's namespace.

use std::process::Command;

use anyhow::Result;
use fs_err as fs;
use hearth_protocol::Reach;
use hearth_protocol::guest::{CHANNEL_PORT, GATEWAY_ADDRESS, GUEST_ADDRESS, METADATA_ADDRESS};
use ipnet::Ipv4Net;

use super::slot::{GUEST_LINK, UPLINK};
use super::{LINK_PREFIX, dns, metadata};
use crate::program;

const FORWARDING: &str = "/proc/sys/net/ipv4/ip_forward";

/// Lets the guest reach what its policy allows, and what the slot itself serves.
pub(super) fn prepare_slot(Reach { never, opened, inward, internet }: &Reach) -> Result<()> {
    let (never, opened, inward) =
        (set("never", never), set("opened", opened), set("inward", inward));
    let otherwise = if *internet { "accept" } else { "goto refuse" };
    let from_guest = format!("iifname {GUEST_LINK} ip saddr {GUEST_ADDRESS}");
    let (dns, metadata) = (dns::PORT, metadata::PORT);
    load(&format!(
        "table inet hearth {{
            {never}
            {opened}
            {inward}
            chain refuse {{
                meta l4proto tcp reject with tcp reset
                reject with icmp type admin-prohibited
            }}
            chain input {{
                type filter hook input priority filter; policy drop
                {from_guest} ip daddr {GATEWAY_ADDRESS} udp dport {dns} accept
                {from_guest} ip daddr {GATEWAY_ADDRESS} tcp dport {{ {dns}, {CHANNEL_PORT} }} accept
                {from_guest} ip daddr {METADATA_ADDRESS} tcp dport {metadata} accept
                {from_guest} goto refuse
            }}
            chain forward {{
                type filter hook forward priority filter; policy drop
                {from_guest} ip daddr @never goto refuse
                {from_guest} ip daddr @opened ct state != invalid accept
                {from_guest} ip daddr @inward goto refuse
                {from_guest} ct state != invalid {otherwise}
                iifname {UPLINK} ct state established,related accept
            }}
            chain postrouting {{
                type nat hook postrouting priority srcnat
                oifname {UPLINK} masquerade
            }}
        }}"
    ))?;
    Ok(fs::write(FORWARDING, "1")?)
}

/// Lets slots out. The drops repeat the slots' own, for addresses that the host gains later.
pub(super) fn prepare_host() -> Result<()> {
    let slots = format!("\"{LINK_PREFIX}*\"");
    load(&format!(
        "table inet hearth
        delete table inet hearth
        table inet hearth {{
            chain input {{
                type filter hook input priority filter
                iifname {slots} drop
            }}
            chain forward {{
                type filter hook forward priority filter
                oifname {slots} ct state != {{ established, related }} drop
                iifname {slots} tcp flags syn tcp option maxseg size set rt mtu
            }}
            chain postrouting {{
                type nat hook postrouting priority srcnat
                iifname {slots} masquerade
            }}
        }}"
    ))?;
    if fs::read_to_string(FORWARDING)?.trim() == "0" {
        forbid_transit()?;
        fs::write(FORWARDING, "1")?;
    }
    Ok(())
}

/// Forwarding has one switch for all links. A host that routed nothing must not start to route
/// between the networks that it is on, while links added later, such as Docker's, stay free.
fn forbid_transit() -> Result<()> {
    let mut links = Vec::new();
    for entry in fs::read_dir("/proc/sys/net/ipv4/conf")? {
        links.push(format!("{:?}", entry?.file_name()));
    }
    let links = links.join(", ");
    load(&format!(
        "table inet hearth_no_transit {{
            chain forward {{
                type filter hook forward priority filter
                meta nfproto ipv4 iifname {{ {links} }} oifname {{ {links} }} drop
            }}
        }}"
    ))
}

fn set(name: &str, ranges: &[Ipv4Net]) -> String {
    let ranges: Vec<_> =
        Ipv4Net::aggregate(&ranges.to_vec()).iter().map(Ipv4Net::to_string).collect();
    let elements = if ranges.is_empty() {
        String::new()
    } else {
        format!("elements = {{ {} }};", ranges.join(", "))
    };
    format!("set {name} {{ type ipv4_addr; flags interval; {elements} }}")
}

fn load(rules: &str) -> Result<()> {
    program::run_with_input(Command::new("nft").args(["-f", "-"]), rules)
}
