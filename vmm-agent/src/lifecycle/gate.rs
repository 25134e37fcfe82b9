//! Lets requests through to a running guest, holds them otherwise, and knows when there are none.
//!
//! Activity is a byte through the endpoint, or a request that waits for its answer. A stream that
//! is open but silent is none, and neither is anything that the guest does by itself.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use crate::guest::Channel;

/// How long a snapshot waits for exchanges in flight before it cuts them.
const DRAIN_PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Gate {
    position: Mutex<Position>,
    /// Both change only under the lock of `position`. See [`Pass`].
    opening: AtomicU64,
    era: AtomicU64,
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
    /// Rises each time that the gate opens, on a new channel.
    pub(super) opening: u64,
    /// Rises when the guest's processes are lost, to a stop or a rollback.
    pub(super) era: u64,
}

impl Gate {
    pub(super) fn closed() -> Self {
        let traffic = Traffic {
            origin: Instant::now(),
            last_millis: 0.into(),
            unanswered: 0.into(),
            unfinished: 0.into(),
        };
        Self {
            position: Mutex::new(Position::Closed(Vec::new())),
            opening: 0.into(),
            era: 0.into(),
            traffic: Arc::new(traffic),
        }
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

    pub(super) fn era(&self) -> u64 {
        self.era.load(SeqCst)
    }

    pub(super) fn touch(&self) {
        self.traffic.touch();
    }

    /// Held requests count as in flight from this moment, so no later suspend overtakes them.
    pub(super) fn open(&self, channel: &Channel) {
        self.traffic.touch();
        let mut position = self.position.lock();
        self.opening.fetch_add(1, SeqCst);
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
        self.era.fetch_add(1, SeqCst);
        if let Position::Open(_) = *position {
            *position = Position::Closed(Vec::new());
        }
    }

    /// Closes, unless there has been activity within `period`.
    pub(super) fn close_if_idle(&self, period: Duration) -> bool {
        let mut position = self.position.lock();
        let is_idle = self.traffic.time_until_idle(period).is_zero();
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
        while let Some(left) = Some(self.traffic.time_until_idle(period)).filter(|it| !it.is_zero())
        {
            sleep(left).await;
        }
    }

    /// Returns when every exchange has finished, or has had its time.
    pub(super) async fn drain(&self) {
        let started = Instant::now();
        while self.traffic.unfinished.load(SeqCst) > 0 && started.elapsed() < DRAIN_PATIENCE {
            sleep(Duration::from_millis(1)).await;
        }
    }

    /// An exchange that a suspend waits for, but that is no activity.
    pub(super) fn delay_suspends(&self) -> Exchange {
        self.traffic.unfinished.fetch_add(1, SeqCst);
        Exchange {
            traffic: Arc::clone(&self.traffic),
            is_answered: true.into(),
            is_excused: false.into(),
        }
    }

    fn pass(&self, channel: &Channel) -> Pass {
        self.traffic.unanswered.fetch_add(1, SeqCst);
        self.traffic.unfinished.fetch_add(1, SeqCst);
        let exchange = Exchange {
            traffic: Arc::clone(&self.traffic),
            is_answered: false.into(),
            is_excused: false.into(),
        };
        Pass {
            channel: channel.clone(),
            exchange,
            opening: self.opening.load(SeqCst),
            era: self.era(),
        }
    }
}

struct Traffic {
    origin: Instant,
    /// Since `origin`.
    last_millis: AtomicU64,
    unanswered: AtomicUsize,
    unfinished: AtomicUsize,
}

impl Traffic {
    fn touch(&self) {
        self.last_millis.fetch_max(self.origin.elapsed().as_millis() as u64, SeqCst);
    }

    fn time_until_idle(&self, period: Duration) -> Duration {
        if self.unanswered.load(SeqCst) > 0 {
            return period;
        }
        let last = Duration::from_millis(self.last_millis.load(SeqCst));
        (last + period).saturating_sub(self.origin.elapsed())
    }
}

/// One request and its answer. It has finished when this is dropped.
pub(crate) struct Exchange {
    traffic: Arc<Traffic>,
    is_answered: AtomicBool,
    is_excused: AtomicBool,
}

impl Exchange {
    /// Bytes have crossed the endpoint.
    pub(crate) fn touch(&self) {
        self.traffic.touch();
    }

    /// No snapshot need wait for it, since it has no end in sight or can be taken up again.
    pub(crate) fn excuse(&self) {
        if !self.is_excused.swap(true, SeqCst) {
            self.traffic.unfinished.fetch_sub(1, SeqCst);
        }
    }

    /// The head of the answer has come.
    pub(crate) fn answered(&self) {
        if !self.is_answered.swap(true, SeqCst) {
            self.traffic.touch();
            self.traffic.unanswered.fetch_sub(1, SeqCst);
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        self.answered();
        self.excuse();
    }
}
