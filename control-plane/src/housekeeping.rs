//! Removes what is no longer needed: deleted versions' snapshots, old logs, unused uploads. It
//! also follows rotations of the token secret, which the operator makes in the store.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::TryStreamExt;
use hearth_protocol::Timestamp;
use hearth_protocol::host::Order;
use object_store::ObjectStoreExt;

use crate::ControlPlane;

const ROUND: Duration = Duration::from_secs(60);
const LONGEST_UPLOAD: Duration = Duration::from_secs(24 * 3600);
/// From the end of an upload to the record, or the build, that it is for.
const UNUSED_GRACE: Duration = Duration::from_secs(600);
const ROTATION_ROUND: Duration = Duration::from_secs(2);

impl ControlPlane {
    pub(crate) async fn keep_house(self: Arc<Self>) {
        let mut rounds = tokio::time::interval(ROUND);
        let mut days = tokio::time::interval(LONGEST_UPLOAD);
        loop {
            let expired = tokio::select! {
                _ = rounds.tick() => self.expire().await,
                _ = days.tick() => self.delete_orphans().await,
                () = self.untidy.notified() => Ok(()),
            };
            if let Err(error) = expired.and(self.discard_snapshots().await) {
                tracing::error!("tidying up: {error:#}");
            }
        }
    }

    pub(crate) async fn follow_rotations(self: Arc<Self>) {
        loop {
            tokio::time::sleep(ROTATION_ROUND).await;
            if let Err(error) = self.read_token_secrets().await {
                tracing::error!("reading the token secret: {error:#}");
            }
        }
    }

    pub(crate) async fn read_token_secrets(&self) -> Result<()> {
        let (current, former) = self.store.token_secrets().await?;
        self.seal_key.rotate(&current, former.as_ref());
        Ok(())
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
        let unused = self.store.remove_artifacts_before(Timestamp::now() - UNUSED_GRACE).await?;
        self.delete_blobs(abandoned.into_iter().chain(unused)).await
    }

    /// The blobs that a crash has left without a record.
    async fn delete_orphans(&self) -> Result<()> {
        let (before, named) = (Timestamp::now() - UNUSED_GRACE, self.store.blobs().await?);
        let mut blobs = self.blobs.list(None);
        while let Some(blob) = blobs.try_next().await? {
            let is_old = blob.last_modified.timestamp_millis() < before.millis();
            if is_old && !named.contains(blob.location.as_ref()) {
                self.blobs.delete(&blob.location).await?;
            }
        }
        Ok(())
    }
}
