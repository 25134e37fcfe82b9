//! What one control plane at a time does unasked: it gives up silent hosts, finds their microVMs
//! new ones, carries out drains, and finishes what a control plane that died had begun.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::stream::{FuturesUnordered, StreamExt};
use hearth_protocol::cluster::Inquire;
use hearth_protocol::host::{BUILD_INTERRUPTED, BuildProgress, Event};
use hearth_protocol::{HostId, MicrovmId, Timestamp};
use object_store::ObjectStoreExt;
use tokio::sync::Semaphore;
use tokio::time::{MissedTickBehavior, interval, sleep};
use uuid::Uuid;

use super::silence::Silences;
use super::{Cluster, in_time};
use crate::Plane;
use crate::fleet::UNCONFIRMED;
use crate::store::{HostState, Whereabouts};

const ROUND: Duration = Duration::from_secs(1);
const TERM: Duration = Duration::from_secs(5);
const TIDY_ROUND: Duration = Duration::from_secs(10);
const MOST_MOVES: usize = 16;
/// After a move has failed.
const RETRY: Duration = Duration::from_secs(5);
/// From a record to the order for it. That of a build may wait for a download.
const LAUNCH_GRACE: Duration = Duration::from_secs(10);
const BUILD_GRACE: Duration = Duration::from_secs(600);

impl Cluster {
    /// Never returns.
    pub(super) async fn oversee(self: &Arc<Self>, plane: &Plane) {
        let keep_tidy = async {
            loop {
                sleep(TIDY_ROUND).await;
                if self.is_overseer() {
                    in_time("tidying the cluster", self.tidy(plane)).await;
                }
            }
        };
        tokio::join!(self.keep_watch(), keep_tidy);
    }

    async fn keep_watch(self: &Arc<Self>) {
        let (holder, mut silences) = (Uuid::new_v4().to_string(), Silences::default());
        let (mut under_way, mut tasks) = (HashSet::new(), FuturesUnordered::new());
        let (turns, mut rounds) = (Arc::new(Semaphore::new(MOST_MOVES)), interval(ROUND));
        rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                Some(Ok(id)) = tasks.next() => drop(under_way.remove(&id)),
                _ = rounds.tick() => {
                    let strays = in_time("overseeing the hosts", self.round(&holder, &mut silences)).await.flatten();
                    self.is_overseer.store(strays.is_some(), Relaxed);
                    if strays.is_none() {
                        silences = Silences::default();
                    }
                    for stray in strays.into_iter().flatten().filter(|it| under_way.insert(it.placement.microvm)) {
                        tasks.push(tokio::spawn(Arc::clone(self).see_to(stray.placement.microvm, Arc::clone(&turns))));
                    }
                }
            }
        }
    }

    /// Returns the microVMs that need seeing to, unless another is the overseer.
    async fn round(
        &self,
        holder: &str,
        silences: &mut Silences,
    ) -> Result<Option<Vec<Whereabouts>>> {
        if !self.store.lease("overseer", holder, TERM).await? {
            return Ok(None);
        }
        let view = self.view();
        let up = view.members.values().filter(|it| it.record.state == HostState::Up);
        let beats = Vec::from_iter(up.map(|it| (it.record.id, it.record.beats)));
        for id in silences.lost(&beats, Instant::now(), self.lost_after) {
            let host = &view.members[&id].record;
            tracing::warn!("giving up the host {:?}, which is silent", host.name());
            self.store.lose_host(host).await?;
        }
        self.store.strays(Timestamp::now() - LAUNCH_GRACE).await.map(Some)
    }

    async fn see_to(self: Arc<Self>, id: MicrovmId, turns: Arc<Semaphore>) -> MicrovmId {
        let turn = turns.acquire().await;
        let outcome = self.mend(id).await;
        drop(turn);
        if let Err(error) = outcome {
            tracing::warn!("seeing to {id}: {error:#}");
            sleep(RETRY).await;
        }
        id
    }

    async fn mend(&self, id: MicrovmId) -> Result<()> {
        let Some(now) = self.rehome(id, None).await? else { return Ok(()) };
        if now.is_awaited && now.parcel.is_none() {
            if !self.inquire(now.host, Inquire::Microvm(id)).await? {
                self.store.abandon_launch(id, UNCONFIRMED).await?;
            }
        } else if self.member(now.host).await?.record.is_draining {
            let host = now.host;
            if let Err(error) = self.evacuate(now).await {
                self.store.set_obstacle(host, &format!("{id}: {error:#}")).await?;
                return Err(error);
            }
        }
        Ok(())
    }

    async fn tidy(&self, plane: &Plane) -> Result<()> {
        // A claim that met its host's loss may have left a microVM running there.
        for absent in self.store.absent_hosts().await? {
            self.store.lose_host(&absent).await?;
        }
        for version in self.store.pending_builds(Timestamp::now() - BUILD_GRACE).await? {
            let (build, host) = (version.build, version.host);
            if host == HostId::LOCAL
                || matches!(self.inquire(host, Inquire::Build(build)).await, Ok(false))
            {
                let progress = BuildProgress::Failed(BUILD_INTERRUPTED.into());
                plane.record(Event::Build { build, progress, at: Timestamp::now() }).await?;
            }
        }
        plane.discard_snapshots().await?;
        self.store.order_discards().await?;
        for key in self.store.loose_parcels().await? {
            self.release_parcel(&key).await?;
        }
        Ok(())
    }

    /// Deletes the object, unless something holds it.
    pub(crate) async fn release_parcel(&self, key: &str) -> Result<()> {
        let delete =
            async { self.parcels.delete(&key.into()).await.context("deleting from the bucket") };
        self.store.release_parcel(key, delete).await
    }
}
