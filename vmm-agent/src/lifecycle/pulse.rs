//! Asks a running guest for its time now and then, which finds one that hangs and a clock that drifts.

use std::time::{Duration, SystemTime};

use hearth_protocol::guest::{AdjustClock, Pulse};
use tokio::time::{sleep, timeout};

use crate::guest::Channel;

const LONGEST_PAUSE: Duration = Duration::from_secs(15);
const TOLERANCE: Duration = Duration::from_millis(1);

/// Returns when the guest has given no answer, or no sensible one, within `patience`.
pub(super) async fn fails(channel: &Channel, patience: Duration) {
    let feel = || async {
        let (asked, time, answered) =
            (SystemTime::now(), channel.call(Pulse).await.ok()?, SystemTime::now());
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
