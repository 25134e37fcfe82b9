//! One guest's network. It serves one guest only, so there is never anything to scrub.

use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use hearth_protocol::guest::{
    CHANNEL_PORT, GATEWAY_ADDRESS, GUEST_ADDRESS, GUEST_INTERFACE, METADATA_ADDRESS, PREFIX_LENGTH,
};
use hearth_protocol::{Egress, Reach, Resolved};
use ipnet::Ipv4Net;
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

use super::filter::Filter;
use super::links::{self, Links};
use super::metadata::{Handler, MetadataPort};
use super::namespace::Namespace;
use super::{LINK_PREFIX, dns, firewall};
use crate::blocking::on_own_thread;

pub(super) const GUEST_LINK: &str = "guest";
pub(super) const UPLINK: &str = "uplink";
/// The same in every slot, so that the ARP cache in a snapshot stays true.
const GATEWAY_MAC: [u8; 6] = [0x02, 0, 0, 0, 0, 0x01];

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
    filter: Arc<Filter>,
    _resolver: AbortOnDropHandle<()>,
}

impl Slot {
    pub(crate) const TAP: &str = GUEST_LINK;
    /// Above the IDs that distributions give to users, and to users' containers.
    pub(crate) const UIDS: Range<u32> = 1_900_000_000..1_901_000_000;

    /// `None` if the number is taken, perhaps by another server on this host. It has no list yet.
    pub(super) async fn create(
        number: u32,
        range: Ipv4Net,
        attachment: Attachment,
        egress: Egress,
        connections: u32,
    ) -> Result<Option<Self>> {
        let runtime = Handle::current();
        on_own_thread(move || {
            let host = Links::open()?;
            let inner = (attachment == Attachment::Veth).then(Namespace::enter_new).transpose()?;
            let router = Namespace::enter_new()?;
            if !host.add_veth(&link_name(number), UPLINK, &router)? {
                return Ok(None);
            }
            let reach = egress.without_list().on(&host.addresses()?, range);
            firewall::prepare_slot(&reach, connections)?;

            let slot = Links::open()?;
            let host_end = range.addr().to_bits() + 2 * number;
            let on_uplink = |bits| Ipv4Net::new_assert(Ipv4Addr::from_bits(bits), 31);
            host.forgo_ipv6_address(&link_name(number));
            host.bring_up(&link_name(number), on_uplink(host_end), None)?;
            slot.bring_up(UPLINK, on_uplink(host_end + 1), None)?;
            slot.route_all_through(Ipv4Addr::from_bits(host_end))?;

            match &inner {
                Some(inner) => drop(slot.add_veth(GUEST_LINK, GUEST_INTERFACE, inner)?),
                None => links::add_tap(GUEST_LINK, Self::UIDS.start + number)?,
            }
            slot.bring_up(GUEST_LINK, on_guest_link(GATEWAY_ADDRESS), Some(GATEWAY_MAC))?;
            slot.bring_up(GUEST_LINK, METADATA_ADDRESS.into(), None)?;
            let served = Self::serve(number, router.into(), reach, &runtime)?;
            if let Some(inner) = &inner {
                inner.enter()?;
                let guest = Links::open()?;
                guest.bring_up_loopback()?;
                guest.bring_up(GUEST_INTERFACE, on_guest_link(GUEST_ADDRESS), None)?;
                guest.route_all_through(GATEWAY_ADDRESS)?;
            }
            Ok(Some(Self { inner, ..served }))
        })
        .await
    }

    /// One that an earlier server made. What its guest has looked up stays open until its list changes.
    pub(super) async fn adopt(number: u32, namespace: PathBuf, reach: Reach) -> Result<Self> {
        let (router, runtime) = (Arc::new(Namespace::open(&namespace)?), Handle::current());
        let adopt = Arc::clone(&router);
        router
            .run(move || {
                firewall::set_list(reach.only.as_ref(), None)?;
                Self::serve(number, adopt, reach, &runtime)
            })
            .await
    }

    /// On a thread that is in `router`.
    fn serve(number: u32, router: Arc<Namespace>, reach: Reach, runtime: &Handle) -> Result<Self> {
        let (_runtime, filter) =
            (runtime.enter(), Arc::new(Filter::new(Arc::clone(&router), reach)));
        let (metadata, _resolver) = (MetadataPort::open()?, dns::serve(Arc::clone(&filter))?);
        Ok(Self { number, router, inner: None, metadata, filter, _resolver })
    }

    pub(crate) fn number(&self) -> u32 {
        self.number
    }

    /// The rest of a policy is fixed when the slot is made.
    pub(crate) async fn set_list(&self, egress: &Egress) -> Result<()> {
        self.filter.set_list(egress.only.clone(), &egress.resolved).await
    }

    pub(crate) async fn resolved(&self) -> Resolved {
        self.filter.resolved().await
    }

    /// Its own namespace, if the VMM does not run in that and so would not keep it alive.
    pub(crate) fn unheld_namespace(&self) -> Option<PathBuf> {
        self.inner.as_ref().map(|_| self.router.path())
    }

    /// The user and group of this slot's VMM, and of no other.
    pub(crate) fn uid(&self) -> u32 {
        Self::UIDS.start + self.number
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
        self.router.run(|| Ok(TcpListener::bind((GATEWAY_ADDRESS, CHANNEL_PORT))?)).await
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
