//! The jobs that the control plane orders, as tasks that the driver does one at a time.

use std::sync::Arc;

use hearth_protocol::Timestamp;
use hearth_protocol::api::{Amendment, TakeCheckpoint};
use hearth_protocol::host::{Change, Child, Job, LaunchSpec, Refusal};
use tokio::sync::oneshot;

use super::driver::{Driver, Phase, launch_child};
use super::end::End;
use super::saved::Suspension;
use super::{Capture, Instance};
use crate::agent::Services;

pub(super) type Done<T = ()> = Result<T, Refusal>;
pub(super) type Reply<T = ()> = oneshot::Sender<Done<T>>;

pub(super) enum Task {
    Amend(Amendment, Reply),
    Stop(Reply),
    /// A stop in place of that end.
    Outlive(End),
    /// Of that checkpoint, or else of the present state.
    Capture(Option<String>, Reply<Capture>),
    Checkpoint(TakeCheckpoint, Reply),
    DeleteCheckpoint(String, Reply),
    RollBack(Option<String>, Reply),
}

impl Instance {
    pub(crate) async fn work(&self, services: &Arc<Services>, job: Job) -> Done {
        match job {
            Job::Amend(amendment) => {
                self.have_done(|reply| Task::Amend(amendment, reply)).await?;
                if self.lifetime().wakes_on_request() {
                    self.change_and_wait(Change::Resume).await?;
                }
                Ok(())
            }
            Job::Fork { children, checkpoint } => {
                services.capacity.admit()?;
                let capture = Arc::new(self.capture(checkpoint).await?);
                // The last share is the original, so an only child finds that it has the capture alone.
                for (capture, child) in std::iter::repeat_n(capture, children.len()).zip(children) {
                    let Child { placement, lifetime, log } = child;
                    launch_child(
                        services,
                        capture,
                        LaunchSpec { placement, lifetime, log, ..self.spec.clone() },
                    );
                }
                Ok(())
            }
            Job::Stop => self.have_done(Task::Stop).await,
            Job::Checkpoint(wanted) => self.have_done(|it| Task::Checkpoint(wanted, it)).await,
            Job::DeleteCheckpoint(name) => {
                self.have_done(|it| Task::DeleteCheckpoint(name, it)).await
            }
            Job::RollBack(name) => self.have_done(|it| Task::RollBack(name, it)).await,
        }
    }

    pub(crate) async fn capture(&self, checkpoint: Option<String>) -> Done<Capture> {
        self.have_done(|reply| Task::Capture(checkpoint, reply)).await
    }

    async fn have_done<T>(&self, task: impl FnOnce(Reply<T>) -> Task) -> Done<T> {
        let (reply, done) = oneshot::channel();
        self.tasks.send(task(reply)).await.map_err(|_| Refusal::Ended)?;
        done.await.map_err(|_| Refusal::Ended)?
    }
}

impl Driver {
    pub(super) async fn carry_out(&mut self, task: Task, phase: Phase) -> Result<Phase, End> {
        let services = Arc::clone(&self.services);
        let ((phase, done), reply) = match task {
            Task::Capture(Some(name), reply) => {
                let _ = reply.send(self.capture_checkpoint(&name).await);
                return Ok(phase);
            }
            Task::Capture(None, reply) => {
                return services.pool.urgently(self.capture(phase, reply)).await;
            }
            Task::Outlive(end) => {
                let (phase, stopped) = self.stop(phase, Some(end.to_string())).await?;
                return stopped.map(|()| phase).map_err(|_| end);
            }
            Task::Amend(amendment, reply) => {
                let mut phase = phase;
                let done = self.amend(amendment, &mut phase).await;
                ((phase, done), reply)
            }
            Task::DeleteCheckpoint(name, reply) => {
                ((phase, self.delete_checkpoint(&name).await), reply)
            }
            Task::Stop(reply) => (self.stop(phase, None).await?, reply),
            Task::Checkpoint(wanted, reply) => (self.checkpoint(wanted, phase).await?, reply),
            Task::RollBack(name, reply) => {
                (services.pool.urgently(self.roll_back(name, phase)).await?, reply)
            }
        };
        let _ = reply.send(done);
        Ok(phase)
    }

    async fn amend(&self, amendment: Amendment, phase: &mut Phase) -> Done {
        let lifetime = self.instance.lifetime().amended(amendment, Timestamp::now());
        if let Phase::Suspended(since) = phase {
            // It is activity, so the suspended duration begins again.
            let suspension = Suspension { at: Timestamp::now(), ..*since };
            let (spec, snapshot) = (LaunchSpec { lifetime, ..self.spec() }, self.snapshot.clone());
            let stored = self.on_disk(move |saved| saved.commit(spec, suspension, &snapshot)).await;
            stored.map_err(|error| unable("The change was not stored", error))?;
            *since = suspension;
        }
        self.set_lifetime(lifetime);
        self.instance.gate.touch();
        Ok(())
    }
}

/// The cause goes to the operator's log, since it may name things of the host.
pub(super) fn unable(what: &str, error: anyhow::Error) -> Refusal {
    error.downcast().unwrap_or_else(|error| {
        tracing::error!("{what}: {error:#}");
        Refusal::Unable(format!("{what}. The server's log has the cause."))
    })
}
