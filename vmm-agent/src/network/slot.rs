//! One guest's network. It serves one guest only, so there is never anything to scrub.

use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use hearth_protocol::Egress;
use hearth_protocol::guest::{
    CHANNEL_PORT, GATEWAY_ADDRESS, GUEST_ADDRESS, GUEST_INTERFACE, METADATA_ADDRESS, PREFIX_LENGTH,
};
use ipnet::Ipv4Net;
use tokio_util::task::AbortOnDropHandle;

use super::links::{self, Links};
use super::metadata::{Handler, MetadataPort};
use super::namespace::Namespace;
use super::{LINK_PREFIX, dns, firewall};
use crate::blocking::on_own_thread;

pub(super) const GUEST_LINK: &str = "guest";
pub(super) const UPLINK: &str = "uplink";
/// The same in every slot, so that the ARP cache in a snapshot stays true.
const GATEWAY_MAC: [u8; 6] = [0x02, 0, 0, 0, 0, 0x01];
/// Above the IDs that distributions give to users, and to users' containers.
const FIRST_UID: u32 = 1_900_000_000;

/// How a VMM joins its slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Attachment {
    /// It runs in the slot's namespace and opens a tap there.
    Tap,
    /// It runs in a second namespace, and takes over the link that leads from there to the slot.
    Veth,
}

pub(crate) struct Slot {
    number: u32,
    router: Arc<Namespace>,
    inner: Option<Namespace>,
    metadata: MetadataPort,
    _resolver: Option<AbortOnDropHandle<()>>,
}

impl Slot {
    pub(crate) const TAP: &str = GUEST_LINK;

    /// `None` if the number is taken, perhaps by another server on this host.
    pub(super) async fn create(
        number: u32,
        range: Ipv4Net,
        attachment: Attachment,
        egress: Egress,
    ) -> Result<Option<Self>> {
        let runtime = tokio::runtime::Handle::current();
        on_own_thread(move || {
            let host = Links::open()?;
            let inner = (attachment == Attachment::Veth).then(Namespace::enter_new).transpose()?;
            let router = Namespace::enter_new()?;
            if !host.add_veth(&link_name(number), UPLINK, &router)? {
                return Ok(None);
            }
            let reach = egress.on(&host.addresses()?, range);
            firewall::prepare_slot(&reach)?;

            let slot = Links::open()?;
            let host_end = range.addr().to_bits() + 2 * number;
            let on_uplink = |bits| Ipv4Net::new_assert(Ipv4Addr::from_bits(bits), 31);
            host.bring_up(&link_name(number), on_uplink(host_end), None)?;
            slot.bring_up(UPLINK, on_uplink(host_end + 1), None)?;
            slot.route_all_through(Ipv4Addr::from_bits(host_end))?;

            match &inner {
                Some(inner) => drop(slot.add_veth(GUEST_LINK, GUEST_INTERFACE, inner)?),
                None => links::add_tap(GUEST_LINK, FIRST_UID + number)?,
            }
            slot.bring_up(GUEST_LINK, on_guest_link(GATEWAY_ADDRESS), Some(GATEWAY_MAC))?;
            slot.bring_up(GUEST_LINK, METADATA_ADDRESS.into(), None)?;
            let (resolver, metadata) = {
                let _runtime = runtime.enter();
                (reach.may_look_up_names().then(dns::serve).transpose()?, MetadataPort::open()?)
            };
            if let Some(inner) = &inner {
                inner.enter()?;
                let guest = Links::open()?;
                guest.bring_up_loopback()?;
                guest.bring_up(GUEST_INTERFACE, on_guest_link(GUEST_ADDRESS), None)?;
                guest.route_all_through(GATEWAY_ADDRESS)?;
            }
            Ok(Some(Self {
                number,
                router: Arc::new(router),
                inner,
                metadata,
                _resolver: resolver,
            }))
        })
        .await
    }

    /// The user and group of this slot's VMM, and of no other.
    pub(crate) fn uid(&self) -> u32 {
        FIRST_UID + self.number
    }

    /// The namespace for the VMM to run in.
    pub(crate) fn namespace_path(&self) -> PathBuf {
        self.inner.as_ref().unwrap_or(&self.router).path()
    }

    pub(crate) fn serve_metadata(&self, handler: Handler) {
        self.metadata.answer_with(handler);
    }

    /// Listens at the gateway for a guest that dials its channel over TCP.
    pub(crate) async fn listen_for_channel(&self) -> Result<TcpListener> {
        let router = Arc::clone(&self.router);
        on_own_thread(move || {
            router.enter()?;
            Ok(TcpListener::bind((GATEWAY_ADDRESS, CHANNEL_PORT))?)
        })
        .await
    }

    /// Blocks until the link is gone. Dropping a slot removes it too, but only some time later.
    pub(crate) fn remove(self) -> Result<()> {
        Links::open()?.remove(&link_name(self.number))
    }
}

fn link_name(number: u32) -> String {
    format!("{LINK_PREFIX}{number}")
}

fn on_guest_link(address: Ipv4Addr) -> Ipv4Net {
    Ipv4Net::new_assert(address, PREFIX_LENGTH)
}
