//! Where a guest, or a download made for a build, may connect to.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

/// What is not the internet: private, shared, loopback, link-local, multicast and reserved ranges,
/// and the one public address at which a cloud (Azure) serves its hosts' secrets.
const NOT_THE_INTERNET: [&str; 11] = [
    "0.0.0.0/8",
    "10.0.0.0/8",
    "100.64.0.0/10",
    "127.0.0.0/8",
    "168.63.129.16/32",
    "169.254.0.0/16",
    "172.16.0.0/12",
    "192.0.0.0/24",
    "192.168.0.0/16",
    "198.18.0.0/15",
    "224.0.0.0/3",
];
/// A connection that the host makes to one of these ends at the host.
const THIS_HOST: [&str; 2] = ["0.0.0.0/8", "127.0.0.0/8"];

/// The policy. The host and other guests are closed in any case.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Egress {
    pub internet: bool,
    /// Open even if they are private.
    pub ranges: Vec<Ipv4Net>,
}

impl Egress {
    pub const INTERNET: Self = Self { internet: true, ranges: Vec::new() };
    pub const NONE: Self = Self { internet: false, ranges: Vec::new() };

    /// On a host with these addresses and subnets, whose `links` lead to its guests.
    pub fn on(&self, host: &[Ipv4Net], links: Ipv4Net) -> Reach {
        let parse = |range: &str| range.parse().expect("the ranges above are valid");
        let own = host.iter().map(|it| it.addr().into());
        Reach {
            never: THIS_HOST.into_iter().map(parse).chain(own).chain([links]).collect(),
            opened: self.ranges.clone(),
            inward: NOT_THE_INTERNET.into_iter().map(parse).chain(host.iter().copied()).collect(),
            internet: self.internet,
        }
    }
}

/// A policy on one host. The first member that covers an address decides.
#[derive(Clone, Debug)]
pub struct Reach {
    pub never: Vec<Ipv4Net>,
    pub opened: Vec<Ipv4Net>,
    pub inward: Vec<Ipv4Net>,
    pub internet: bool,
}

impl Reach {
    pub fn includes(&self, address: Ipv4Addr) -> bool {
        let is_in = |ranges: &[Ipv4Net]| ranges.iter().any(|range| range.contains(&address));
        !is_in(&self.never) && (is_in(&self.opened) || (self.internet && !is_in(&self.inward)))
    }

    /// What can go nowhere must not leak through its questions to a name server either.
    pub fn may_look_up_names(&self) -> bool {
        self.internet || !self.opened.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_opened_range_opens_private_addresses_and_never_the_host() {
        let net = |text: &str| text.parse().unwrap();
        let open = |egress: Egress| {
            let reach = egress.on(&[net("203.0.113.1/24")], net("198.19.0.0/16"));
            ["8.8.8.8", "10.0.0.1", "203.0.113.2", "203.0.113.1", "127.0.0.2", "0.0.0.0"]
                .map(|address| reach.includes(address.parse().unwrap()))
        };
        assert_eq!(open(Egress::NONE), [false; 6]);
        assert_eq!(open(Egress::INTERNET), [true, false, false, false, false, false]);
        let everything = Egress { internet: false, ranges: vec![net("0.0.0.0/0")] };
        assert_eq!(open(everything), [true, true, true, false, false, false]);
    }
}
