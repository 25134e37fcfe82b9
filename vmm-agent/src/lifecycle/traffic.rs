//! What goes through a microVM's endpoint, as far as its idle timer and its snapshots care.
//!
//! Activity is a byte through the endpoint, or a request that waits for its answer. A stream that
//! is open but silent is none.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use tokio::time::Instant;

pub(super) struct Traffic {
    origin: Instant,
    /// Since `origin`.
    last_millis: AtomicU64,
    unanswered: AtomicUsize,
    unfinished: AtomicUsize,
}

impl Traffic {
    pub(super) fn new() -> Self {
        Self {
            origin: Instant::now(),
            last_millis: 0.into(),
            unanswered: 0.into(),
            unfinished: 0.into(),
        }
    }

    pub(super) fn exchange(self: &Arc<Self>, awaits_answer: bool) -> Exchange {
        self.unanswered.fetch_add(awaits_answer.into(), SeqCst);
        self.unfinished.fetch_add(1, SeqCst);
        Exchange {
            traffic: Arc::clone(self),
            is_answered: (!awaits_answer).into(),
            is_excused: false.into(),
        }
    }

    pub(super) fn has_unfinished(&self) -> bool {
        self.unfinished.load(SeqCst) > 0
    }

    /// How many exchanges there are. Each holds a reference.
    pub(super) fn exchanges(self: &Arc<Self>) -> usize {
        Arc::strong_count(self) - 1
    }

    pub(super) fn touch(&self) {
        self.last_millis.fetch_max(self.origin.elapsed().as_millis() as u64, SeqCst);
    }

    pub(super) fn idle_for(&self) -> Duration {
        if self.unanswered.load(SeqCst) > 0 {
            return Duration::ZERO;
        }
        self.origin.elapsed().saturating_sub(Duration::from_millis(self.last_millis.load(SeqCst)))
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
