//! The task that owns one microVM: it waits for a reason to change state, and has the change made.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use hearth_protocol::api::MicrovmState;
use hearth_protocol::guest::Wait;
use hearth_protocol::host::{Event, LaunchSpec};
use hearth_protocol::{Secret, Timestamp};
use tokio::sync::broadcast;
use tokio::time::sleep;
use tracing::Instrument;

use super::Instance;
use super::end::End;
use super::gate::Gate;
use super::queue::{Heading, Queue, Request};
use super::saved::{Cause, Manifest, SavedState, Suspension};
use crate::agent::Services;
use crate::engine::Snapshot;
use crate::guest::{Channel, Guest, HEAD_START};
use crate::log::{Follower, Log};
use crate::template::Template;

pub(super) struct Driver {
    pub(super) services: Arc<Services>,
    pub(super) instance: Arc<Instance>,
    pub(super) template: Arc<Template>,
    pub(super) saved: SavedState,
    /// What the guest last loaded or saved.
    pub(super) snapshot: Snapshot,
    /// While the microVM is suspended this is only a cache, which makes the wake an unfreeze.
    pub(super) guest: Option<Guest>,
    pub(super) log: Log,
    /// While the app runs.
    pub(super) follower: Option<Follower>,
}

/// The two states in which a microVM rests.
pub(super) enum Phase {
    Running(Channel),
    Suspended(Suspension),
}

enum Origin {
    Launch { payload: Option<Secret> },
    Saved(Suspension),
}

pub(crate) fn launch(
    services: &Arc<Services>,
    template: Arc<Template>,
    spec: LaunchSpec,
    payload: Option<Secret>,
) {
    Driver::new(services, template, spec, Heading::Running).spawn(Origin::Launch { payload });
}

/// Takes on a microVM that an earlier server left suspended.
pub(crate) fn adopt(services: &Arc<Services>, template: Arc<Template>, manifest: &Manifest) {
    let mut driver = Driver::new(services, template, manifest.spec.clone(), Heading::Suspended);
    driver.snapshot = driver.saved.snapshot(manifest, &driver.snapshot.base);
    driver.report(MicrovmState::Suspended, None);
    if manifest.suspension.cause == Cause::Shutdown {
        let _ = driver.instance.ask(Request::Resume);
    }
    driver.spawn(Origin::Saved(manifest.suspension));
}

impl Driver {
    fn new(
        services: &Arc<Services>,
        template: Arc<Template>,
        spec: LaunchSpec,
        heading: Heading,
    ) -> Self {
        let id = spec.placement.microvm;
        let instance = Arc::new(Instance {
            spec,
            hook_port: template.hooks.port,
            queue: Queue::new(heading).into(),
            asked: Default::default(),
            gate: Gate::closed(),
            renewal: Default::default(),
            renewing: Default::default(),
            state: MicrovmState::Pending.into(),
            states: broadcast::Sender::new(8),
        });
        services.instances.write().insert(id, Arc::clone(&instance));
        Self {
            services: Arc::clone(services),
            log: Log::new(&services.journal, instance.spec.log.clone()),
            follower: None,
            instance,
            saved: services.saved.of(id),
            snapshot: template.snapshot.clone(),
            template,
            guest: None,
        }
    }

    fn spawn(mut self, origin: Origin) {
        let span = tracing::error_span!("", id = %self.instance.spec.placement.microvm);
        let tasks = self.services.tasks.clone();
        let life = async move {
            if let Err(end) = self.live(origin).await {
                self.terminate(end).await;
            }
        };
        tasks.spawn(life.instrument(span));
    }

    /// Returns `Ok` if the server stops, with the microVM safe on disk.
    async fn live(&mut self, origin: Origin) -> Result<(), End> {
        let services = Arc::clone(&self.services);
        let mut phase = match origin {
            Origin::Launch { payload } => services.pool.urgently(self.launch(payload)).await?,
            Origin::Saved(suspension) => Phase::Suspended(suspension),
        };
        loop {
            if self.instance.spec.deadline.remaining().is_zero() {
                let _ = self.instance.ask(Request::Terminate(End::Expired));
            }
            let request = self.instance.queue.lock().take();
            phase = match (request, phase) {
                (Some(Request::Terminate(end)), phase) => {
                    return Err(self.say_goodbye(phase, end).await);
                }
                (_, Phase::Suspended(_)) if services.stopping.is_cancelled() => return Ok(()),
                (Some(Request::Suspend(cause)), Phase::Running(channel)) => {
                    self.suspend(channel, cause).await?
                }
                (Some(Request::Resume), Phase::Suspended(since)) => {
                    services.pool.urgently(self.resume(since)).await?
                }
                (_, phase) => {
                    if let Some(request) = self.rest(&phase).await? {
                        let _ = self.instance.ask(request);
                    }
                    phase
                }
            };
        }
    }

    /// Waits for something to happen, and returns what the microVM then asks of itself.
    async fn rest(&mut self, phase: &Phase) -> Result<Option<Request>, End> {
        let (instance, services) = (Arc::clone(&self.instance), Arc::clone(&self.services));
        let of_phase = async {
            match phase {
                Phase::Running(channel) => self.while_running(channel).await,
                Phase::Suspended(suspension) => Ok(self.while_suspended(*suspension).await),
            }
        };
        tokio::select! {
            biased;
            () = instance.asked.notified() => Ok(None),
            () = sleep(instance.spec.deadline.remaining()) => Ok(None),
            () = services.stopping.cancelled() => Ok(Some(Request::Suspend(Cause::Shutdown))),
            request = of_phase => request.map(Some),
        }
    }

    async fn while_running(&self, channel: &Channel) -> Result<Request, End> {
        let idle = async {
            let Some(policy) = self.instance.spec.idle_policy else { return pending().await };
            self.instance.gate.idle(seconds(policy.max_idle_duration_seconds)).await;
            match policy.suspended_duration_seconds {
                0 => Request::Terminate(End::Expired),
                _ => Request::Suspend(Cause::Idle),
            }
        };
        let exit = async {
            sleep(HEAD_START).await;
            channel.call(Wait).await
        };
        tokio::select! {
            request = idle => Ok(request),
            code = exit => Err(End::AppExited(code.context("watching the app")?)),
            error = self.guest_ends() => Err(error.into()),
        }
    }

    async fn while_suspended(&mut self, Suspension { cause, at }: Suspension) -> Request {
        // As measured on AWS, the suspended duration binds only after an idle suspend.
        let policy = self.instance.spec.idle_policy.filter(|_| cause == Cause::Idle);
        let expiry = policy.map(|policy| at + seconds(policy.suspended_duration_seconds));
        loop {
            tokio::select! {
                () = sleep(expiry.map_or(Duration::MAX, Timestamp::remaining)) => {
                    return Request::Terminate(End::Expired);
                }
                _ = self.guest_ends() => {}
                () = self.services.capacity.becomes_tight(), if self.guest.is_some() => {}
            }
            self.guest = None;
        }
    }

    async fn guest_ends(&self) -> anyhow::Error {
        match &self.guest {
            Some(guest) => guest.cell().console().closed().await,
            None => pending().await,
        }
    }

    pub(super) fn report(&self, state: MicrovmState, end: Option<End>) {
        let (placement, reason) = (self.instance.spec.placement, end.map(|end| end.to_string()));
        self.services.journal.record(Event::Microvm {
            placement,
            state,
            reason,
            at: Timestamp::now(),
        });
        tracing::debug!("it is {state}");
        let mut current = self.instance.state.lock();
        *current = state;
        let _ = self.instance.states.send(state);
    }
}

pub(super) fn seconds(count: u32) -> Duration {
    Duration::from_secs(count.into())
}
