//! Removes what is no longer needed: deleted versions' snapshots, old logs, abandoned uploads.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use hearth_protocol::Timestamp;
use hearth_protocol::host::Order;

use crate::ControlPlane;

const ROUND: Duration = Duration::from_secs(60);
const LONGEST_UPLOAD: Duration = Duration::from_secs(24 * 3600);

impl ControlPlane {
    pub(crate) async fn keep_house(self: Arc<Self>) {
        let mut rounds = tokio::time::interval(ROUND);
        loop {
            let expired = tokio::select! {
                _ = rounds.tick() => self.expire().await,
                () = self.untidy.notified() => Ok(()),
            };
            if let Err(error) = expired.and(self.discard_snapshots().await) {
                tracing::error!("tidying up: {error:#}");
            }
        }
    }

    /// A deleted version's snapshot stays for as long as a microVM rests on it.
    async fn discard_snapshots(&self) -> Result<()> {
        for build in self.store.unused_doomed_builds().await? {
            self.host.submit(Order::Discard(build)).await?;
            self.store.forget_doomed_build(build).await?;
        }
        Ok(())
    }

    async fn expire(&self) -> Result<()> {
        self.store.trim_logs(self.config.logs, Timestamp::now()).await?;
        let abandoned = self.store.remove_uploads_before(Timestamp::now() - LONGEST_UPLOAD).await?;
        self.delete_blobs(abandoned).await
    }
}
