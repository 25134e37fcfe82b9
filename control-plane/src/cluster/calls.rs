//! What a control plane answers its agents.

use std::future::{Ready, ready};
use std::sync::Arc;

use anyhow::{Result, ensure};
use hearth_protocol::HostId;
use hearth_protocol::cluster::{
    Assume, Beat, Charter, Claim, Credentials, Greet, Join, Locate, Peer, Publish, Relay, Relayed,
    Report, Reserve, Tidings, Verdict,
};
use hearth_protocol::host::{RoleCredentials, Uplink};
use hearth_wire::{Desk, Line, Party, Rejection, pack_response, unpack_request};

use super::Cluster;
use crate::Plane;
use crate::store::HostState;

#[derive(Clone)]
struct Office {
    cluster: Arc<Cluster>,
    plane: Plane,
    uplink: Arc<dyn Uplink>,
}

pub(super) async fn answer(cluster: &Arc<Cluster>, plane: &Plane) {
    let Some(listener) = cluster.listener.lock().take() else { return };
    let host = |party| if let Party::Host(id) = party { Some(id) } else { None };
    let office =
        Office { cluster: Arc::clone(cluster), plane: plane.clone(), uplink: plane.uplink() };
    let desk = Desk::new(office)
        .on(|party| (party == Party::TokenHolder).then_some(()), Office::join)
        .on(host, Office::greet)
        .on(host, Office::beat)
        .on(host, Office::report)
        .on(host, Office::reserve)
        .on(host, Office::publish)
        .on(host, Office::claim)
        .on(host, Office::locate)
        .on(host, Office::assume)
        .on(host, Office::relay);
    let identities = vec![cluster.identity.clone(), cluster.for_newcomers.clone()];
    hearth_wire::serve(listener, identities, move |party, request| {
        desk.clone().answer(party, request)
    })
    .await;
}

impl Office {
    fn join(self, (): (), Join(host): Join) -> Ready<Result<Credentials>> {
        ready(self.cluster.authority.credentials(Party::Host(host)))
    }

    /// All hosts have one engine, so that where a build lands cannot weaken its isolation.
    async fn greet(self, host: HostId, greeting: Greet) -> Result<Option<Charter>> {
        let (store, own) = (&self.plane.store, &greeting.platform.engine);
        Line::new(&self.cluster.identity, Party::Host(host), &greeting.address)
            .map_err(|error| Rejection(error.to_string()))?;
        let engine = store.agree("engine", own.clone()).await?;
        ensure!(
            engine == *own,
            Rejection(format!("the cluster runs {engine}, and this host {own}"))
        );
        if !store.greet(host, &greeting).await? {
            return Ok(None);
        }
        tracing::info!("the host {:?} has started at {}", greeting.name, greeting.address);
        Ok(Some(self.cluster.look().await?.charter.clone()))
    }

    async fn beat(
        self,
        host: HostId,
        Beat { load, charter, done }: Beat,
    ) -> Result<Option<Tidings>> {
        if !self.plane.store.beat(host, load).await? {
            return Ok(None);
        }
        let (errands, view) = (self.plane.store.errands(host, done).await?, self.cluster.view());
        Ok(Some(Tidings {
            charter: (charter != view.digest).then(|| view.charter.clone()),
            errands,
        }))
    }

    async fn report(self, host: HostId, Report { run, events }: Report) -> Result<()> {
        self.vet(host).await?;
        self.plane.store.apply_report(host, run, events, self.plane.config.logs).await
    }

    async fn reserve(self, host: HostId, reserve: Reserve) -> Result<()> {
        self.vet(host).await?;
        self.plane.store.reserve(reserve).await
    }

    async fn publish(self, host: HostId, Publish(placement, parcel): Publish) -> Result<Verdict> {
        self.vet(host).await?;
        self.plane.store.publish(placement, &parcel).await
    }

    async fn claim(self, host: HostId, Claim(placement, number): Claim) -> Result<Verdict> {
        if self.vet(host).await? == HostState::Lost {
            self.plane.store.find_host_again(host).await?;
        }
        self.plane.store.claim(placement, number).await
    }

    async fn locate(self, host: HostId, Locate(microvm): Locate) -> Result<Option<Peer>> {
        self.vet(host).await?;
        let Some(found) = self.cluster.settle(microvm).await? else { return Ok(None) };
        Ok(self.cluster.member(found.host).await?.peer())
    }

    async fn assume(
        self,
        host: HostId,
        Assume(microvm, role): Assume,
    ) -> Result<Result<RoleCredentials, String>> {
        self.vet(host).await?;
        Ok(self.uplink.credentials(microvm, &role).await)
    }

    async fn relay(self, host: HostId, relay: Relay) -> Result<Relayed<u16>> {
        self.vet(host).await?;
        let Relay { microvm, role, held, request } = relay;
        Ok(pack_response(self.uplink.relay(microvm, &role, held, unpack_request(request)?).await))
    }

    async fn vet(&self, host: HostId) -> Result<HostState> {
        let state = self.cluster.member(host).await?.record.state;
        ensure!(state != HostState::Removed, Rejection("this host has been removed".into()));
        Ok(state)
    }
}
