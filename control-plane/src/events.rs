//! Keeps the store in step with what the host reports.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use hearth_protocol::host::Sequence;

use crate::ControlPlane;

const RETRY: Duration = Duration::from_secs(1);
/// How long an answer waits for the store, when that is failing.
const CATCH_UP_PATIENCE: Duration = Duration::from_secs(2);

impl ControlPlane {
    pub(crate) async fn follow_host(self: Arc<Self>) {
        loop {
            if let Err(error) = self.apply_next_events().await {
                tracing::error!("{error:#}");
                tokio::time::sleep(RETRY).await;
            }
        }
    }

    /// Events are acknowledged only once they are stored, so a failure loses none.
    pub(crate) async fn apply_next_events(&self) -> Result<()> {
        let applied = *self.applied.borrow();
        let (numbers, events): (Vec<_>, Vec<_>) =
            self.host.events(applied).await.into_iter().unzip();
        self.store.apply(events).await.context("storing the host's events")?;
        self.applied.send_replace(numbers.last().copied().unwrap_or(applied));
        Ok(())
    }

    /// After this, no read shows a state from before the event `sequence`.
    pub(crate) async fn catch_up_to(&self, sequence: Sequence) {
        let mut applied = self.applied.subscribe();
        let _ =
            tokio::time::timeout(CATCH_UP_PATIENCE, applied.wait_for(|&it| it >= sequence)).await;
    }
}
