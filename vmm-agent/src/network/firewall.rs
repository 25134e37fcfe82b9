//! The packet rules of a slot. Each function acts on its thread's namespace.

use std::net::Ipv4Addr;
use std::process::Command;

use anyhow::Result;
use fs_err as fs;
use hearth_protocol::guest::{CHANNEL_PORT, GATEWAY_ADDRESS, GUEST_ADDRESS, METADATA_ADDRESS};
use hearth_protocol::{AllowList, Reach};
use ipnet::Ipv4Net;

use super::slot::{GUEST_LINK, UPLINK};
use super::{dns, metadata};
use crate::program;

pub(super) const FORWARDING: &str = "/proc/sys/net/ipv4/ip_forward";
/// The host tracks a connection for two minutes after its end, in one table for all guests.
const NEW_CONNECTIONS_PER_SECOND: u32 = 500;

/// Lets the guest reach what its policy allows, and what the slot itself serves.
pub(super) fn prepare_slot(
    Reach { never, opened, inward, internet, .. }: &Reach,
    connections: u32,
) -> Result<()> {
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
            set listed {{ type ipv4_addr; flags interval; elements = {{ 0.0.0.0/0 }}; }}
            set resolved {{ type ipv4_addr; }}
            chain refuse {{
                meta l4proto tcp reject with tcp reset
                reject with icmp type admin-prohibited
            }}
            chain input {{
                type filter hook input priority filter; policy drop
                ct state new limit rate over {NEW_CONNECTIONS_PER_SECOND}/second burst {connections} packets drop
                {from_guest} ip daddr {GATEWAY_ADDRESS} udp dport {dns} accept
                {from_guest} ip daddr {GATEWAY_ADDRESS} tcp dport {{ {dns}, {CHANNEL_PORT} }} accept
                {from_guest} ip daddr {METADATA_ADDRESS} tcp dport {metadata} accept
                {from_guest} goto refuse
            }}
            chain forward {{
                type filter hook forward priority filter; policy drop
                {from_guest} ip daddr @never goto refuse
                {from_guest} ip daddr != @listed ip daddr != @resolved goto refuse
                {from_guest} ct state new limit rate over {NEW_CONNECTIONS_PER_SECOND}/second burst {connections} packets drop
                {from_guest} ct state new ct count over {connections} goto refuse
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

/// Puts the list's ranges in place and, if given, the addresses that its names have led to. Every
/// packet is held to them, so this ends the connections that are no longer allowed.
pub(super) fn set_list(list: Option<&AllowList>, resolved: Option<&[Ipv4Addr]>) -> Result<()> {
    let ranges = list.map_or(vec![Ipv4Net::default()], |list| list.ranges().collect());
    let replace =
        |set, elements: String| format!("flush set inet hearth {set}\n{}", add(set, &elements));
    let resolved = resolved.map(|it| replace("resolved", joined(it))).unwrap_or_default();
    load(&(replace("listed", joined(&Ipv4Net::aggregate(&ranges))) + &resolved))
}

pub(super) fn add_resolved(addresses: &[Ipv4Addr]) -> Result<()> {
    load(&add("resolved", &joined(addresses)))
}

fn add(set: &str, elements: &str) -> String {
    match elements {
        "" => String::new(),
        _ => format!("add element inet hearth {set} {{ {elements} }}\n"),
    }
}

fn set(name: &str, ranges: &[Ipv4Net]) -> String {
    let elements = match ranges {
        [] => String::new(),
        _ => format!("elements = {{ {} }};", joined(&Ipv4Net::aggregate(&ranges.to_vec()))),
    };
    format!("set {name} {{ type ipv4_addr; flags interval; {elements} }}")
}

fn joined(elements: &[impl ToString]) -> String {
    Vec::from_iter(elements.iter().map(ToString::to_string)).join(", ")
}

pub(super) fn load(rules: &str) -> Result<()> {
    program::run_with_input(Command::new("nft").args(["-f", "-"]), rules)
}
