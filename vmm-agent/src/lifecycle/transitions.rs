//! The changes of state themselves. Only the driver's task calls these.

use std::time::Duration;

use anyhow::{Context, Result};
use hearth_protocol::api::{Hook, HookSettings, MicrovmState};
use hearth_protocol::{Secret, Timestamp};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::driver::{Driver, Phase, seconds};
use super::end::End;
use super::metadata;
use super::queue::Heading;
use super::saved::{Cause, SavedState, Suspension};
use crate::blocking::blocking;
use crate::guest::{Channel, Guest};

/// How long a suspend waits for exchanges in flight before it cuts them.
const DRAIN_PATIENCE: Duration = Duration::from_secs(2);
/// What the hooks get around a suspend that is the host's doing.
const SHUTDOWN_HOOK_TIMEOUT: Duration = Duration::from_secs(60);

impl Driver {
    pub(super) async fn launch(&mut self, payload: Option<Secret>) -> Result<Phase, End> {
        let id = self.instance.spec.placement.microvm;
        let guest = self.services.pool.take(&self.template, &self.instance.spec.egress).await?;
        self.load(guest).await?;
        let channel = self.thaw(Some(id.to_string())).await?;

        let mut body = json!({ "microvmId": id });
        if let Some(payload) = payload {
            body["runHookPayload"] = payload.expose().into();
        }
        self.call_hook(&channel, Hook::Run, Some(body)).await?;
        Ok(self.open(channel))
    }

    pub(super) async fn suspend(&mut self, channel: Channel, cause: Cause) -> Result<Phase, End> {
        let gate = &self.instance.gate;
        match self.instance.spec.idle_policy.filter(|_| cause == Cause::Idle) {
            Some(policy) if !gate.close_if_idle(seconds(policy.max_idle_duration_seconds)) => {
                self.instance.queue.lock().fell_short(Heading::Running);
                return Ok(Phase::Running(channel));
            }
            Some(_) => self.report(MicrovmState::Suspending, None),
            None => {
                gate.close();
                self.report(MicrovmState::Suspending, None);
                let _ = timeout(DRAIN_PATIENCE, gate.drained()).await;
            }
        }
        self.call_hook_around(cause, &channel, Hook::Suspend).await?;
        self.finish_output().await;
        self.guest()?.freeze(false).await?;

        let saved = self.save(cause).await;
        let snapshot = self.snapshot.clone();
        if let Err(error) = self.on_disk(move |saved| saved.prune(&snapshot)).await {
            tracing::warn!("removing old saves: {error:#}");
        }
        match saved {
            Ok(suspension) => {
                self.report(MicrovmState::Suspended, None);
                Ok(Phase::Suspended(suspension))
            }
            Err(error) if cause == Cause::Shutdown => Err(error.into()),
            Err(error) => {
                tracing::error!("it stays running, as it could not be suspended: {error:#}");
                self.instance.queue.lock().fell_short(Heading::Running);
                let channel = self.wake().await?;
                self.carry_on(channel, cause).await
            }
        }
    }

    async fn save(&mut self, cause: Cause) -> Result<Suspension> {
        let dir = self.on_disk(|saved| saved.new_generation()).await?;
        let (saved, spec) = (self.saved.clone(), self.instance.spec.clone());
        let suspension = Suspension { cause, at: Timestamp::now() };
        let commit = move |snapshot: &_| saved.commit(spec, suspension, snapshot);
        self.snapshot = self.guest()?.save(&dir, commit).await?;
        Ok(suspension)
    }

    pub(super) async fn resume(&mut self, suspension: Suspension) -> Result<Phase, End> {
        self.report(MicrovmState::Pending, None);
        loop {
            let was_kept = self.guest.is_some();
            let error = match self.wake().await {
                Ok(channel) => return self.carry_on(channel, suspension.cause).await,
                Err(error) if self.guest.as_ref().is_some_and(Guest::has_spoiled_snapshot) => {
                    return Err(error.into());
                }
                Err(error) => error,
            };
            if let Some(guest) = self.guest.take() {
                guest.destroy().await;
            }
            let (spec, snapshot) = (self.instance.spec.clone(), self.snapshot.clone());
            if let Err(error) =
                self.on_disk(move |saved| saved.commit(spec, suspension, &snapshot)).await
            {
                tracing::error!("marking its saved state as good again: {error:#}");
            }
            if was_kept {
                tracing::warn!("waking it from disk, as its process failed: {error:#}");
                continue;
            }
            tracing::error!("it stays suspended, as it could not be woken: {error:#}");
            // In this order, so that each request is either turned away or asks anew.
            self.instance.queue.lock().fell_short(Heading::Suspended);
            self.instance.gate.close();
            self.report(MicrovmState::Suspended, None);
            return Ok(Phase::Suspended(suspension));
        }
    }

    /// Thaws the frozen guest, after loading it if its process is gone.
    async fn wake(&mut self) -> Result<Channel> {
        if self.guest.is_none() {
            self.services.capacity.admit()?;
            let (machine, egress) = (&self.template.machine, &self.instance.spec.egress);
            let guest = self.services.pool.prepare(machine, &self.snapshot, egress).await?;
            self.load(guest).await?;
        }
        self.on_disk(|saved| saved.pass()).await?;
        self.instance.renewal.lock().take();
        self.thaw(None).await
    }

    /// Makes a prepared guest this microVM's.
    async fn load(&mut self, guest: Guest) -> Result<()> {
        let guest = self.guest.insert(guest);
        guest.cell().assign(self.instance.spec.placement.microvm)?;
        guest.cell().slot().serve_metadata(metadata::handler(&self.services, &self.instance));
        guest.load().await
    }

    async fn thaw(&mut self, hostname: Option<String>) -> Result<Channel> {
        let channel = self.guest()?.thaw(hostname).await?;
        self.follower = Some(self.log.follow(&channel));
        Ok(channel)
    }

    async fn finish_output(&mut self) {
        if let Some(follower) = self.follower.take() {
            follower.finish().await;
        }
    }

    async fn carry_on(&mut self, channel: Channel, cause: Cause) -> Result<Phase, End> {
        self.call_hook_around(cause, &channel, Hook::Resume).await?;
        Ok(self.open(channel))
    }

    /// For an end that the app can be told of. A suspended one is not woken for it.
    pub(super) async fn say_goodbye(&self, phase: Phase, end: End) -> End {
        if let Phase::Running(channel) = phase {
            self.instance.gate.remove();
            self.report(MicrovmState::Terminating, None);
            let _ = self.call_hook(&channel, Hook::Terminate, None).await;
        }
        end
    }

    pub(super) async fn terminate(mut self, end: End) {
        self.instance.queue.lock().close();
        self.instance.gate.remove();
        self.report(MicrovmState::Terminating, None);
        self.finish_output().await;
        if let Some(guest) = self.guest.take() {
            guest.destroy().await;
        }
        if let Err(error) = self.on_disk(|saved| saved.remove()).await {
            tracing::error!("removing its saved state: {error:#}");
        }
        self.report(MicrovmState::Terminated, Some(end));
        self.services.instances.write().remove(&self.instance.spec.placement.microvm);
    }

    fn open(&self, channel: Channel) -> Phase {
        self.report(MicrovmState::Running, None);
        self.instance.gate.open(&channel);
        Phase::Running(channel)
    }

    async fn call_hook(
        &self,
        channel: &Channel,
        hook: Hook,
        body: Option<Value>,
    ) -> Result<(), End> {
        let Some(settings) = self.template.hooks.settings(hook) else { return Ok(()) };
        channel.call_hook(settings, body).await.map_err(|error| End::Hook(hook, error))
    }

    /// A suspend that is the host's doing must not cost the app its state, whatever its hooks say.
    async fn call_hook_around(
        &self,
        cause: Cause,
        channel: &Channel,
        hook: Hook,
    ) -> Result<(), End> {
        if cause != Cause::Shutdown {
            return self.call_hook(channel, hook, None).await;
        }
        if let Some(settings) = self.template.hooks.settings(hook) {
            let settings = HookSettings { timeout: SHUTDOWN_HOOK_TIMEOUT, ..settings };
            let _ = channel.call_hook(settings, None).await;
        }
        Ok(())
    }

    fn guest(&mut self) -> Result<&mut Guest> {
        self.guest.as_mut().context("the guest is gone")
    }

    async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(SavedState) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let saved = self.saved.clone();
        blocking(move || work(saved)).await
    }
}
