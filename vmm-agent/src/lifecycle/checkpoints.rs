//! Checkpoints: named copies of a microVM's state, which it can be rolled back to any number of times.

use std::sync::Arc;

use hearth_protocol::Timestamp;
use hearth_protocol::api::{Checkpoint, TakeCheckpoint};
use hearth_protocol::host::Refusal;
use tokio::sync::oneshot;

use super::Capture;
use super::copies::copy;
use super::driver::{Driver, Phase};
use super::end::End;
use super::jobs::{Done, unable};
use super::saved::{Cause, SavedCheckpoint, SavedState, Suspension};
use crate::engine::Snapshot;

const MOST_CHECKPOINTS: usize = 100;
const AS_IT_WAS: &str = "The microVM was not rolled back, and is as it was";

impl Driver {
    pub(super) async fn checkpoint(
        &mut self,
        wanted: TakeCheckpoint,
        phase: Phase,
    ) -> Result<(Phase, Done), End> {
        let TakeCheckpoint { name, replace } = wanted;
        let others = self.checkpoints_without(&name);
        let obstacle = match others.len() {
            count if count < self.checkpoints.len() && !replace => {
                Some(format!("The microVM has a checkpoint named {name} already."))
            }
            MOST_CHECKPOINTS.. => {
                Some(format!("A microVM may have {MOST_CHECKPOINTS} checkpoints. Delete one."))
            }
            _ => None,
        };
        if let Some(obstacle) = obstacle {
            return Ok((phase, Err(Refusal::Conflict(obstacle))));
        }
        let (checkpoint, (reply, captured)) =
            (Checkpoint { name, created_at: Timestamp::now() }, oneshot::channel());
        let phase = self.capture(phase, reply).await?;
        let done = async {
            self.keep(checkpoint, captured.await.map_err(|_| Refusal::Ended)??, others).await
        };
        Ok((phase, done.await))
    }

    async fn keep(
        &mut self,
        checkpoint: Checkpoint,
        capture: Capture,
        mut all: Vec<SavedCheckpoint>,
    ) -> Done {
        let kept = self.on_disk(move |saved| {
            let dir = saved.new_generation()?;
            let snapshot = capture.move_to(&dir)?;
            snapshot.sync()?;
            let generation = dir.file_name().unwrap_or_default().into();
            Ok(SavedCheckpoint { checkpoint, generation, content: snapshot.content })
        });
        all.push(kept.await.map_err(|error| unable("The checkpoint was not stored", error))?);
        self.set_checkpoints(all).await
    }

    pub(super) async fn delete_checkpoint(&mut self, name: &str) -> Done {
        self.find_checkpoint(Some(name))?;
        self.set_checkpoints(self.checkpoints_without(name)).await
    }

    pub(super) async fn capture_checkpoint(&self, name: &str) -> Done<Capture> {
        self.capture_saved(self.find_checkpoint(Some(name))?).await
    }

    /// Nothing is given up until the checkpoint's copy is in place, and loaded if it is to run.
    pub(super) async fn roll_back(
        &mut self,
        name: Option<String>,
        phase: Phase,
    ) -> Result<(Phase, Done), End> {
        let checkpoint = match self.find_checkpoint(name.as_deref()) {
            Ok(checkpoint) => checkpoint,
            Err(missing) => return Ok((phase, Err(missing))),
        };
        let outcome = match phase {
            Phase::Running(_) => self.roll_back_running(checkpoint, phase).await?,
            Phase::Suspended(since) => {
                let done = self.roll_back_at_rest(checkpoint, since).await;
                (phase, done.map_err(|error| unable(AS_IT_WAS, error)))
            }
        };
        self.prune().await;
        Ok(outcome)
    }

    async fn roll_back_at_rest(
        &mut self,
        checkpoint: Snapshot,
        since: Suspension,
    ) -> anyhow::Result<()> {
        let (snapshot, spec) = (self.own_copy(checkpoint).await?, self.instance.spec());
        let commit =
            self.on_disk(move |saved| saved.commit(spec, since, &snapshot).map(|()| snapshot));
        (self.snapshot, self.guest) = (commit.await?, None);
        self.instance.gate.end_era();
        self.report_at_rest(None);
        Ok(())
    }

    async fn roll_back_running(
        &mut self,
        checkpoint: Snapshot,
        phase: Phase,
    ) -> Result<(Phase, Done), End> {
        let load = async {
            let snapshot = self.own_copy(checkpoint.clone()).await?;
            let guest = self.load(&snapshot).await?;
            // A server that starts between this and the wake finishes the rollback.
            let (spec, at) = (self.instance.spec(), Timestamp::now());
            let commit = move |saved: SavedState| {
                let committed =
                    saved.commit(spec, Suspension { cause: Cause::Shutdown, at }, &snapshot);
                committed.or_else(|error| saved.pass().and(Err(error))).map(|()| snapshot)
            };
            self.on_disk(commit).await.map(|snapshot| (snapshot, Some(guest)))
        };
        let loaded = match load.await {
            Ok(loaded) => loaded,
            Err(error) => return Ok((phase, Err(unable(AS_IT_WAS, error)))),
        };
        self.instance.gate.end_era();
        self.instance.gate.drain().await;
        self.finish_output().await;
        (self.snapshot, self.guest) = loaded;
        let since = Suspension { cause: Cause::Own, at: Timestamp::now() };
        let at_rest = match self.resume(since).await {
            Ok(running @ Phase::Running(_)) => return Ok((running, Ok(()))),
            Ok(at_rest) => at_rest,
            // Only the copy is spoiled.
            Err(end) => {
                self.roll_back_at_rest(checkpoint, since).await?;
                self.stay_at_rest(since, end.to_string())
            }
        };
        Ok((at_rest, Err(Refusal::Unable("The microVM was rolled back, but did not wake.".into()))))
    }

    async fn own_copy(&self, checkpoint: Snapshot) -> anyhow::Result<Snapshot> {
        let services = Arc::clone(&self.services);
        self.on_disk(move |saved| copy(&services, &checkpoint, &saved.new_generation()?)).await
    }

    /// The one of that name, or else the newest.
    fn find_checkpoint(&self, name: Option<&str>) -> Done<Snapshot> {
        let found =
            self.checkpoints.iter().rfind(|it| name.is_none_or(|name| it.checkpoint.name == name));
        let named = name.map(|name| format!(" named {name}")).unwrap_or_default();
        let found = found
            .ok_or_else(|| Refusal::Missing(format!("The microVM has no checkpoint{named}.")))?;
        Ok(self.saved.checkpoint(found, &self.snapshot.base))
    }

    fn checkpoints_without(&self, name: &str) -> Vec<SavedCheckpoint> {
        self.checkpoints.iter().filter(|it| it.checkpoint.name != name).cloned().collect()
    }

    async fn set_checkpoints(&mut self, all: Vec<SavedCheckpoint>) -> Done {
        let stored = self.on_disk(move |saved| saved.commit_checkpoints(&all).map(|()| all)).await;
        self.checkpoints =
            stored.map_err(|error| unable("The checkpoints were not stored", error))?;
        self.report_amended();
        self.prune().await;
        Ok(())
    }
}
