//! Links, addresses and routes of one namespace.
//!
//! The kernel does a netlink request's work inside the send, which can take tens of milliseconds.
//! So these calls block openly, on a runtime of their own.

use std::fs::File;
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::AsRawFd;

use anyhow::{Context, Result, ensure};
use futures::TryStreamExt;
use ipnet::Ipv4Net;
use rtnetlink::packet_route::address::AddressAttribute;
use rtnetlink::packet_route::link::{
    AfSpecInet6, AfSpecUnspec, In6AddrGenMode, InfoData, InfoVeth, LinkAttribute,
};
use rtnetlink::{Handle, LinkUnspec, LinkVeth, RouteMessageBuilder};
use tokio::runtime::Runtime;

use super::namespace::Namespace;

pub(super) struct Links {
    runtime: Runtime,
    netlink: Handle,
}

impl Links {
    /// Stays with the namespace that this thread is in now.
    pub(super) fn open() -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        let (connection, netlink, _) = runtime.block_on(async { rtnetlink::new_connection() })?;
        runtime.spawn(connection);
        Ok(Self { runtime, netlink })
    }

    /// Returns `false` if `name` is taken.
    pub(super) fn add_veth(&self, name: &str, peer: &str, peer_in: &Namespace) -> Result<bool> {
        let other_end = LinkUnspec::new_with_name(peer).setns_by_fd(peer_in.descriptor()).build();
        let veth =
            LinkVeth::new(name, peer).set_info_data(InfoData::Veth(InfoVeth::Peer(other_end)));
        match self.runtime.block_on(self.netlink.link().add(veth.build()).execute()) {
            Err(rtnetlink::Error::NetlinkError(error)) if error.raw_code() == -libc::EEXIST => {
                Ok(false)
            }
            added => added.map(|()| true).with_context(|| format!("adding the link {name}")),
        }
    }

    /// Browsers drop their connections whenever their machine gains an address, so a link of the
    /// host gets none that it has no use for. A kernel without IPv6 refuses this, to no harm.
    pub(super) fn forgo_ipv6_address(&self, name: &str) {
        let none = AfSpecUnspec::Inet6(vec![AfSpecInet6::AddrGenMode(In6AddrGenMode::None)]);
        let link = LinkUnspec::new_with_name(name)
            .append_extra_attribute(LinkAttribute::AfSpecUnspec(vec![none]));
        let _ = self.runtime.block_on(self.netlink.link().set(link.build()).execute());
    }

    pub(super) fn bring_up(
        &self,
        name: &str,
        address: Ipv4Net,
        mac: Option<[u8; 6]>,
    ) -> Result<()> {
        let index = self.index(name)?;
        let mut link = LinkUnspec::new_with_index(index).up();
        if let Some(mac) = mac {
            link = link.address(mac.into());
        }
        let add = self.netlink.address().add(index, address.addr().into(), address.prefix_len());
        self.runtime
            .block_on(async {
                self.netlink.link().set(link.build()).execute().await?;
                add.execute().await
            })
            .with_context(|| format!("bringing up the link {name}"))
    }

    pub(super) fn bring_up_loopback(&self) -> Result<()> {
        let link = LinkUnspec::new_with_name("lo").up().build();
        Ok(self.runtime.block_on(self.netlink.link().set(link).execute())?)
    }

    pub(super) fn route_all_through(&self, gateway: Ipv4Addr) -> Result<()> {
        let route = RouteMessageBuilder::<Ipv4Addr>::new().gateway(gateway).build();
        self.runtime.block_on(self.netlink.route().add(route).execute()).context("adding a route")
    }

    pub(super) fn remove(&self, name: &str) -> Result<()> {
        Ok(self.runtime.block_on(self.netlink.link().del(self.index(name)?).execute())?)
    }

    /// Every IPv4 address of this namespace, with the length of its subnet.
    pub(super) fn addresses(&self) -> Result<Vec<Ipv4Net>> {
        let all: Vec<_> =
            self.runtime.block_on(self.netlink.address().get().execute().try_collect())?;
        let mut addresses = Vec::new();
        for message in all {
            for attribute in message.attributes {
                if let AddressAttribute::Address(IpAddr::V4(address))
                | AddressAttribute::Local(IpAddr::V4(address)) = attribute
                {
                    addresses.push(Ipv4Net::new(address, message.header.prefix_len)?);
                }
            }
        }
        Ok(addresses)
    }

    fn index(&self, name: &str) -> Result<u32> {
        let mut found = self.netlink.link().get().match_name(name.to_owned()).execute();
        let link = self.runtime.block_on(found.try_next())?;
        Ok(link.with_context(|| format!("there is no link {name}"))?.header.index)
    }
}

/// Adds a tap, in this thread's namespace, that only `owner` can open. Netlink cannot.
pub(super) fn add_tap(name: &str, owner: u32) -> Result<()> {
    let tun = File::options().read(true).write(true).open("/dev/net/tun")?;
    let flags = (libc::IFF_TAP | libc::IFF_NO_PI | libc::IFF_VNET_HDR) as libc::c_short;
    let mut request = libc::ifreq {
        ifr_name: std::array::from_fn(|at| {
            name.as_bytes().get(at).map_or(0, |&it| it as libc::c_char)
        }),
        ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_flags: flags },
    };
    // SAFETY: the first request reads and writes an `ifreq`, and the others take an integer.
    let added = unsafe {
        libc::ioctl(tun.as_raw_fd(), libc::TUNSETIFF, &raw mut request) == 0
            && libc::ioctl(tun.as_raw_fd(), libc::TUNSETOWNER, libc::c_ulong::from(owner)) == 0
            && libc::ioctl(tun.as_raw_fd(), libc::TUNSETPERSIST, 1 as libc::c_ulong) == 0
    };
    ensure!(added, "adding a tap: {}", std::io::Error::last_os_error());
    Ok(())
}
