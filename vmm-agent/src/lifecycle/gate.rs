//! Lets requests through to a running guest, and holds them otherwise.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep};

use super::traffic::{Exchange, Traffic};
use crate::guest::Channel;

/// How long a snapshot waits for exchanges in flight before it cuts them.
const DRAIN_PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Gate {
    position: Mutex<Position>,
    /// It changes only under the lock of `position`.
    pub(super) stamp: watch::Sender<Stamp>,
    traffic: Arc<Traffic>,
}

enum Position {
    Open(Channel),
    Closed(Vec<oneshot::Sender<Pass>>),
    Gone,
}

pub(super) enum Entry {
    Now(Pass),
    /// Fails if the gate is not going to open after all.
    Later(oneshot::Receiver<Pass>),
}

pub(crate) struct Pass {
    pub(crate) channel: Channel,
    pub(crate) exchange: Exchange,
    pub(super) stamp: Stamp,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Stamp {
    /// Rises each time that the gate opens, on a new channel.
    pub(super) opening: u64,
    /// Rises when the guest's processes are lost, to a stop or a rollback.
    pub(super) era: u64,
}

impl Gate {
    pub(super) fn closed() -> Self {
        let position = Mutex::new(Position::Closed(Vec::new()));
        Self { position, stamp: watch::Sender::default(), traffic: Arc::new(Traffic::new()) }
    }

    pub(super) fn enter(&self) -> Option<Entry> {
        match &mut *self.position.lock() {
            Position::Open(channel) => Some(Entry::Now(self.pass(channel))),
            Position::Closed(held) => {
                // Only when the list would grow, so that pruning takes constant time per entry.
                if held.len() == held.capacity() {
                    held.retain(|request| !request.is_closed());
                }
                let (release, pass) = oneshot::channel();
                held.push(release);
                Some(Entry::Later(pass))
            }
            Position::Gone => None,
        }
    }

    /// For a look at the guest that is no activity.
    pub(super) fn channel(&self) -> Option<Channel> {
        if let Position::Open(channel) = &*self.position.lock() {
            Some(channel.clone())
        } else {
            None
        }
    }

    pub(super) fn idle_for(&self) -> Duration {
        self.traffic.idle_for()
    }

    /// Whether that many requests are under way or held.
    pub(super) fn has(&self, count: usize) -> bool {
        let room = count.saturating_sub(self.traffic.exchanges());
        match &mut *self.position.lock() {
            Position::Closed(held) if held.len() >= room => {
                held.retain(|request| !request.is_closed());
                held.len() >= room
            }
            _ => room == 0,
        }
    }

    pub(super) fn touch(&self) {
        self.traffic.touch();
    }

    /// Held requests count as in flight from this moment, so no later suspend overtakes them.
    pub(super) fn open(&self, channel: &Channel) {
        self.traffic.touch();
        let mut position = self.position.lock();
        self.stamp.send_modify(|stamp| stamp.opening += 1);
        if let Position::Closed(held) =
            std::mem::replace(&mut *position, Position::Open(channel.clone()))
        {
            held.into_iter().for_each(|request| drop(request.send(self.pass(channel))));
        }
    }

    /// Holds requests from now on, and turns away those held so far.
    pub(super) fn close(&self) {
        *self.position.lock() = Position::Closed(Vec::new());
    }

    /// Holds requests from now on. Those who come back for the guest's processes are told that they
    /// are gone.
    pub(super) fn end_era(&self) {
        let mut position = self.position.lock();
        self.stamp.send_modify(|stamp| stamp.era += 1);
        if let Position::Open(_) = *position {
            *position = Position::Closed(Vec::new());
        }
    }

    /// Closes, unless there has been activity within `period`.
    pub(super) fn close_if_idle(&self, period: Duration) -> bool {
        let mut position = self.position.lock();
        let is_idle = self.idle_for() >= period;
        if is_idle {
            *position = Position::Closed(Vec::new());
        }
        is_idle
    }

    pub(super) fn remove(&self) {
        *self.position.lock() = Position::Gone;
    }

    /// Returns when there has been no activity for `period`.
    pub(super) async fn idle(&self, period: Duration) {
        while let Some(left) = period.checked_sub(self.idle_for()) {
            sleep(left).await;
        }
    }

    /// Returns when every exchange has finished, or has had its time.
    pub(super) async fn drain(&self) {
        let started = Instant::now();
        while self.traffic.has_unfinished() && started.elapsed() < DRAIN_PATIENCE {
            sleep(Duration::from_millis(1)).await;
        }
    }

    /// An exchange that a suspend waits for, but that is no activity.
    pub(super) fn delay_suspends(&self) -> Exchange {
        self.traffic.exchange(false)
    }

    fn pass(&self, channel: &Channel) -> Pass {
        Pass {
            channel: channel.clone(),
            exchange: self.traffic.exchange(true),
            stamp: *self.stamp.borrow(),
        }
    }
}
