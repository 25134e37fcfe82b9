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

pub(super) struct Gate {
    position: Mutex<Position>,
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
}

impl Gate {
    pub(super) fn closed() -> Self {
        let traffic = Traffic {
            origin: Instant::now(),
            last_millis: 0.into(),
            unanswered: 0.into(),
            unfinished: 0.into(),
        };
        Self { position: Mutex::new(Position::Closed(Vec::new())), traffic: Arc::new(traffic) }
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

    /// Held requests count as in flight from this moment, so no later suspend overtakes them.
    pub(super) fn open(&self, channel: &Channel) {
        self.traffic.touch();
        let mut position = self.position.lock();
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

    /// Returns when every exchange has finished.
    pub(super) async fn drained(&self) {
        while self.traffic.unfinished.load(SeqCst) > 0 {
            sleep(Duration::from_millis(1)).await;
        }
    }

    /// An exchange that a suspend waits for, but that is no activity.
    pub(super) fn delay_suspends(&self) -> Exchange {
        self.traffic.unfinished.fetch_add(1, SeqCst);
        Exchange { traffic: Arc::clone(&self.traffic), is_answered: true.into() }
    }

    fn pass(&self, channel: &Channel) -> Pass {
        self.traffic.unanswered.fetch_add(1, SeqCst);
        self.traffic.unfinished.fetch_add(1, SeqCst);
        let exchange = Exchange { traffic: Arc::clone(&self.traffic), is_answered: false.into() };
        Pass { channel: channel.clone(), exchange }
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
}

impl Exchange {
    /// Bytes have crossed the endpoint.
    pub(crate) fn touch(&self) {
        self.traffic.touch();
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
        self.traffic.unfinished.fetch_sub(1, SeqCst);
    }
}
