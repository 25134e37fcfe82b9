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
use super::saved::{Cause, SavedCheckpoint, Suspension};
use crate::engine::Snapshot;

const MOST_CHECKPOINTS: usize = 100;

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
        let suspension = Suspension { cause: Cause::Own, at: Timestamp::now() };
        let (services, spec) = (Arc::clone(&self.services), self.spec());
        let is_running = matches!(phase, Phase::Running(_));
        let ready = async {
            let snapshot = self.on_disk(move |saved| {
                let snapshot = copy(&services, &checkpoint, &saved.new_generation()?)?;
                if !is_running {
                    saved.commit(spec, suspension, &snapshot)?;
                }
                Ok(snapshot)
            });
            let snapshot = snapshot.await?;
            let guest = if is_running { Some(self.load(&snapshot).await?) } else { None };
            anyhow::Ok((snapshot, guest))
        };
        let outcome = match ready.await {
            Err(error) => {
                (phase, Err(unable("The microVM was not rolled back, and is as it was", error)))
            }
            Ok((snapshot, guest)) => {
                self.instance.gate.end_era();
                self.instance.gate.drain().await;
                self.finish_output().await;
                (self.snapshot, self.guest) = (snapshot, guest);
                self.take_up(suspension, is_running).await?
            }
        };
        self.prune().await;
        Ok(outcome)
    }

    async fn take_up(
        &mut self,
        suspension: Suspension,
        is_running: bool,
    ) -> Result<(Phase, Done), End> {
        if !is_running {
            self.report_at_rest(None);
            return Ok((Phase::Suspended(suspension), Ok(())));
        }
        Ok(match self.resume(suspension).await? {
            running @ Phase::Running(_) => (running, Ok(())),
            at_rest => (
                at_rest,
                Err(Refusal::Unable("The microVM was rolled back, but did not wake.".into())),
            ),
        })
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
