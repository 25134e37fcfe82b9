//! Asks a running guest for its time now and then, which finds one that hangs and a clock that drifts.

use std::time::{Duration, SystemTime};

use hearth_protocol::guest::{self, AdjustClock};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::guest::Channel;

const LONGEST_PAUSE: Duration = Duration::from_secs(15);
const TOLERANCE: Duration = Duration::from_millis(1);

/// A task of its own, so that a busy driver does not put it off.
pub(super) struct Pulse {
    failed: CancellationToken,
    _task: AbortOnDropHandle<()>,
}

impl Pulse {
    pub(super) fn take(channel: Channel, patience: Duration) -> Self {
        let failed = CancellationToken::new();
        let failure = failed.clone();
        let task = tokio::spawn(async move {
            follow(&channel, patience).await;
            failure.cancel();
        });
        Self { failed, _task: AbortOnDropHandle::new(task) }
    }

    /// Returns when the guest has given no answer in time, or no sensible one.
    pub(super) async fn fails(&self) {
        self.failed.cancelled().await;
    }
}

async fn follow(channel: &Channel, patience: Duration) {
    let feel = || async {
        let (asked, time, answered) =
            (SystemTime::now(), channel.call(guest::Pulse).await.ok()?, SystemTime::now());
        // Only what no delay of the call could explain.
        let micros = |gap: Duration| i64::try_from(gap.as_micros()).unwrap_or(i64::MAX);
        let micros = match (asked.duration_since(time), time.duration_since(answered)) {
            (Ok(behind), _) if behind > TOLERANCE => micros(behind),
            (_, Ok(ahead)) if ahead > TOLERANCE => -micros(ahead),
            _ => return Some(()),
        };
        let _ = channel.call(AdjustClock { micros }).await;
        Some(())
    };
    loop {
        sleep(LONGEST_PAUSE.min(patience / 2)).await;
        let Ok(Some(())) = timeout(patience, feel()).await else { return };
    }
}
