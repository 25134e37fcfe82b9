//! Shares the CPUs between work that someone waits for, and refilling the pool.
//!
//! Both take a lane. The first never waits for one, and refilling does.

use std::pin::pin;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::time::{sleep, timeout};

/// Work that takes longer is waiting for an app, and must not starve the pool.
const LONGEST_URGENCY: Duration = Duration::from_secs(10);
/// How long a lane stays taken for the request that follows a launch or a wake.
const SHORTEST_LULL: Duration = Duration::from_millis(100);
const LONGEST_LULL: Duration = Duration::from_secs(2);

pub(super) struct Lanes {
    count: usize,
    taken: watch::Sender<usize>,
}

/// Dropping it frees the lane.
pub(super) struct Lane(watch::Sender<usize>);

impl Lanes {
    /// A launch keeps about two CPUs busy.
    pub(super) fn new(cpus: usize) -> Self {
        Self { count: (cpus / 2).max(1), taken: watch::Sender::new(0) }
    }

    pub(super) async fn urgently<T>(&self, work: impl Future<Output = T>) -> T {
        let (lane, started, mut work) = (self.take(), Instant::now(), pin!(work));
        let Ok(done) = timeout(LONGEST_URGENCY, &mut work).await else {
            drop(lane);
            return work.await;
        };
        // A host that is slow to launch is slow to answer too.
        let lull = (2 * started.elapsed()).clamp(SHORTEST_LULL, LONGEST_LULL);
        tokio::spawn(async move {
            sleep(lull).await;
            drop(lane);
        });
        done
    }

    pub(super) async fn free(&self) -> Lane {
        let _ = self.taken.subscribe().wait_for(|&taken| taken < self.count).await;
        self.take()
    }

    fn take(&self) -> Lane {
        self.taken.send_modify(|taken| *taken += 1);
        Lane(self.taken.clone())
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        self.0.send_modify(|taken| *taken -= 1);
    }
}
