//! Finds the host of a microVM, for a request that has arrived at this one.
//!
//! It tries where the microVM was last, or where its token says. Then it asks a control plane, and
//! while none answers, all the other hosts.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::stream::{self, StreamExt};
use hearth_protocol::cluster::{Inquire, Locate, Peer};
use hearth_protocol::{HostId, MicrovmId};
use hearth_wire::{Line, Party};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::{Cluster, Member};
use crate::agent::Services;
use crate::lifecycle::{Instance, LONGEST_HOLD};

/// How long a request is held while the microVM's host cannot be found, or reached.
const FAILURE_PATIENCE: Duration = Duration::from_secs(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// Until this host knows of one that has joined, or come back.
const NEWS_DELAY: Duration = Duration::from_secs(5);
const MOST_REMEMBERED: usize = 100_000;
const INQUIRIES_AT_ONCE: usize = 64;
const INQUIRY_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Directory {
    peers: watch::Sender<HashMap<HostId, (Peer, Line)>>,
    /// For the microVMs that are not where their tokens say. `None` for those that have ended.
    hosts: Mutex<HashMap<MicrovmId, Option<HostId>>>,
}

impl Directory {
    pub(super) fn renew(&self, member: &Member, peers: &[Peer]) {
        let others = peers.iter().filter(|it| it.host != member.id);
        let lines =
            others.filter_map(|it| Some((it.host, (it.clone(), self.line(member, it).ok()?))));
        self.peers.send_replace(lines.collect());
    }

    /// With the connections that there are to it already.
    fn line(&self, member: &Member, peer: &Peer) -> Result<Line> {
        let known =
            self.peers.borrow().get(&peer.host).filter(|it| it.0 == *peer).map(|it| it.1.clone());
        known.map_or_else(|| Line::new(&member.identity, Party::Host(peer.host), &peer.address), Ok)
    }
}

pub(crate) enum Place {
    Here(Arc<Instance>),
    There(HostId, Box<Line>),
    Ended,
    Unreachable,
}

pub(crate) struct Search<'a> {
    services: &'a Services,
    microvm: MicrovmId,
    /// That of the token, until it has been tried.
    guess: Option<HostId>,
    began: Instant,
    failing_since: Option<Instant>,
    lookups: u32,
}

impl<'a> Search<'a> {
    pub(crate) fn new(services: &'a Services, microvm: MicrovmId, guess: Option<HostId>) -> Self {
        Self { services, microvm, guess, began: Instant::now(), failing_since: None, lookups: 0 }
    }

    /// Each call after the first says that the last place would not do.
    pub(crate) async fn next(&mut self) -> Place {
        let Some(cluster) = &self.services.cluster else {
            return self.services.instance(self.microvm).map_or(Place::Ended, Place::Here);
        };
        loop {
            if let Some(instance) = self.services.instance(self.microvm)
                && instance.stay().await.is_some()
            {
                return Place::Here(instance);
            }
            if let Some(place) = self.guess.take().and_then(|it| self.recall(cluster, it)) {
                return place;
            }
            let left = LONGEST_HOLD.saturating_sub(self.began.elapsed());
            if left.is_zero()
                || self.failing_since.is_some_and(|it| it.elapsed() > FAILURE_PATIENCE)
            {
                return Place::Unreachable;
            }
            if self.lookups > 0 {
                sleep(LONGEST_PAUSE.min(Duration::from_millis(10) * self.lookups)).await;
            }
            self.lookups += 1;
            match cluster.look_up(self.microvm, left).await {
                // It is on its way here.
                Ok(Some(peer)) if peer.host == cluster.member.id => {}
                Ok(Some(peer)) => {
                    self.remember(Some(peer.host));
                    let line = cluster.directory.line(&cluster.member, &peer);
                    return line
                        .map_or(Place::Unreachable, |it| Place::There(peer.host, it.into()));
                }
                Ok(None) => {
                    self.remember(None);
                    return Place::Ended;
                }
                Err(_) => self.fail(),
            }
        }
    }

    pub(crate) fn fail(&mut self) {
        self.failing_since.get_or_insert_with(Instant::now);
    }

    pub(crate) fn remember(&self, host: Option<HostId>) {
        let Some(cluster) = &self.services.cluster else { return };
        let mut hosts = cluster.directory.hosts.lock();
        if hosts.len() >= MOST_REMEMBERED {
            hosts.clear();
        }
        hosts.insert(self.microvm, host);
    }

    /// Returns when the control planes give that host up.
    pub(crate) async fn loss_of(&self, host: HostId) {
        let Some(cluster) = &self.services.cluster else { return };
        let mut peers = cluster.directory.peers.subscribe();
        loop {
            let _ = peers.wait_for(|it| !it.contains_key(&host)).await;
            if timeout(NEWS_DELAY, peers.wait_for(|it| it.contains_key(&host))).await.is_err() {
                return;
            }
        }
    }

    fn recall(&self, cluster: &Cluster, guess: HostId) -> Option<Place> {
        match cluster.directory.hosts.lock().get(&self.microvm).copied().unwrap_or(Some(guess)) {
            Some(host) => Some(Place::There(
                host,
                cluster.directory.peers.borrow().get(&host)?.1.clone().into(),
            )),
            None => Some(Place::Ended),
        }
    }
}

impl Cluster {
    pub(crate) fn id(&self) -> HostId {
        self.member.id
    }

    /// A control plane may take long, since it first has a published microVM leave a silent host.
    async fn look_up(&self, microvm: MicrovmId, patience: Duration) -> Result<Option<Peer>> {
        let planes = &self.member.planes;
        if planes.is_in_touch()
            && let Ok(found) = planes.call(&Locate(microvm), patience).await
        {
            return Ok(found);
        }
        let peers = Vec::from_iter(self.directory.peers.borrow().values().cloned());
        let ask = move |(peer, line): (Peer, Line)| async move {
            let answer = timeout(INQUIRY_PATIENCE, line.call(&Inquire::Microvm(microvm))).await;
            matches!(answer, Ok(Ok(true))).then_some(peer)
        };
        let answers = stream::iter(peers).map(ask).buffer_unordered(INQUIRIES_AT_ONCE);
        answers.filter_map(std::future::ready).next().await.context("no host has it").map(Some)
    }
}
