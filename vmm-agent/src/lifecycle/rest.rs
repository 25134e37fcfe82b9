//! What a microVM waits for between its changes: an order, an idle time, a deadline, or its end.

use std::future::pending;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::OptionFuture;
use hearth_protocol::Timestamp;
use hearth_protocol::api::{AtDeadline, IdlePolicy};
use hearth_protocol::guest::{Ending, Measure, Wait};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};

use super::driver::{Driver, Phase};
use super::end::End;
use super::jobs::Task;
use super::pulse::Pulse;
use super::queue::Request;
use super::saved::{Cause, Suspension};
use crate::cell::Cell;
use crate::engine::Content;
use crate::guest::{Channel, Guest, HEAD_START};

/// A channel that breaks with its VMM does so a moment before that is known to have ended.
const LAST_BREATH: Duration = Duration::from_secs(1);
const LONGEST_CPU_SAMPLE: Duration = Duration::from_secs(10);

impl Driver {
    /// Returns when something has happened, with a task if that is what it was.
    pub(super) async fn rest(
        &mut self,
        phase: &Phase,
        tasks: &mut mpsc::Receiver<Task>,
    ) -> Result<Option<Task>, End> {
        let (instance, services) = (Arc::clone(&self.instance), Arc::clone(&self.services));
        let time_left = self.expiry(phase).map_or(Duration::MAX, Timestamp::remaining);
        let keeps_state = !self.checkpoints.is_empty();
        let of_phase = async {
            match phase {
                Phase::Running(channel) => self.while_running(channel).await,
                Phase::Suspended(_) => self.while_suspended().await,
            }
        };
        let request = tokio::select! {
            biased;
            () = instance.asked.notified() => return Ok(None),
            () = services.stopping.cancelled() => Request::Suspend(Cause::Shutdown),
            () = sleep(time_left) => match instance.lifetime().at_deadline {
                AtDeadline::Terminate => return Ok(None),
                AtDeadline::Suspend => Request::Suspend(Cause::Own),
                AtDeadline::Stop => return Ok(Some(Task::Stop(oneshot::channel().0))),
            },
            task = tasks.recv() => return Ok(task),
            request = of_phase => match request {
                // The very turn that a checkpoint is there to undo may have ended the app.
                Err(end @ (End::AppExited(_) | End::AppOutOfMemory(_))) if keeps_state => return Ok(Some(Task::Outlive(end))),
                request => request?,
            },
        };
        let _ = instance.ask(request);
        Ok(None)
    }

    /// This goes before all that has been asked for.
    pub(super) fn end_if_expired(&self, phase: &Phase) {
        if self.instance.lifetime().at_deadline == AtDeadline::Terminate
            && self.expiry(phase).is_some_and(|at| at.remaining().is_zero())
        {
            let _ = self.instance.ask(Request::Terminate(End::Expired));
        }
    }

    /// When it is to be terminated, suspended or stopped. `None` if it is there already.
    fn expiry(&self, phase: &Phase) -> Option<Timestamp> {
        let lifetime = self.instance.lifetime();
        let mut expiry = lifetime.deadline;
        // As measured on AWS, the suspended duration binds only after an idle suspend.
        if let (Phase::Suspended(Suspension { cause: Cause::Idle, at }), Some(policy)) =
            (phase, lifetime.idle_policy)
        {
            expiry = expiry.min(*at + seconds(policy.suspended_duration_seconds));
        }
        match (lifetime.at_deadline, phase, self.snapshot.content) {
            (AtDeadline::Terminate, ..) => Some(expiry),
            (AtDeadline::Suspend, Phase::Suspended(_), _)
            | (_, Phase::Suspended(_), Content::Disk) => None,
            _ => Some(self.instance.retry_at.lock().map_or(expiry, |at| expiry.max(at))),
        }
    }

    async fn while_running(&self, channel: &Channel) -> Result<Request, End> {
        let idle = async {
            let lifetime = self.instance.lifetime();
            let Some(policy) = lifetime.idle_policy else { return pending().await };
            tokio::select! {
                () = self.instance.gate.idle(idle_time(policy)) => {}
                () = self.count_cpu(channel, policy, lifetime.busy_cpu_percent) => {}
            }
            match (policy.suspended_duration_seconds, lifetime.at_deadline) {
                (0, AtDeadline::Terminate) => Request::Terminate(End::Expired),
                _ => Request::Suspend(Cause::Idle),
            }
        };
        let exit = async {
            sleep(HEAD_START).await;
            channel.call(Wait).await
        };
        let cell = self.guest.as_ref().map(Guest::cell);
        tokio::select! {
            request = idle => Ok(request),
            ending = exit => Err(match ending {
                Ok(ending) => self.explain(ending),
                Err(_) => self.lost_touch().await,
            }),
            Some(()) = OptionFuture::from(self.pulse.as_ref().map(Pulse::fails)) => Err(self.lost_touch().await),
            error = self.guest_ends() => Err(error.into()),
            Some(never) = OptionFuture::from(cell.map(Cell::outlive_kills)) => match never {},
        }
    }

    /// On cgroup v1 the host's kernel may kill one process of a gVisor guest, which is not told why.
    /// gVisor gives such a process the exit code 1, or that of SIGKILL.
    fn explain(&self, Ending { code, ran_out_of_memory }: Ending) -> End {
        let host_killed = || self.guest.as_ref().is_some_and(|it| it.cell().ran_out_of_memory());
        let ran_out_of_memory =
            ran_out_of_memory || (matches!(code, 1 | Ending::KILLED) && host_killed());
        Ending { code, ran_out_of_memory }.into()
    }

    async fn lost_touch(&self) -> End {
        timeout(LAST_BREATH, self.guest_ends()).await.map_or(End::CutOff, End::from)
    }

    /// Takes the guest's word for it: one that would lie could as well be busy. Never returns.
    async fn count_cpu(&self, channel: &Channel, policy: IdlePolicy, percent: Option<u32>) {
        let Some(percent) = percent else { return pending().await };
        let mut last = None;
        loop {
            if let Ok(usage) = channel.call(Measure).await
                && let Some((then, before)) = last.replace((Instant::now(), usage.cpu_seconds))
                && (usage.cpu_seconds - before) * 100.0
                    >= f64::from(percent) * then.elapsed().as_secs_f64()
            {
                self.instance.gate.touch();
            }
            sleep(LONGEST_CPU_SAMPLE.min(idle_time(policy) / 4)).await;
        }
    }

    /// Lets go of the kept process if it dies, or memory runs short, and has the pool get ready for
    /// a wake without it. Meanwhile its state is published, if there is a cluster.
    async fn while_suspended(&mut self) -> Result<Request, End> {
        let Self { services, instance, template, snapshot, guest, publication, .. } = self;
        let keep_process = async {
            if let Some(kept) = guest {
                tokio::select! {
                    _ = kept.cell().ended() => {}
                    () = services.capacity.becomes_tight() => {}
                }
            }
            *guest = None;
            services.capacity.eases().await;
            services.pool.expect(template, snapshot, &instance.spec().egress);
            pending().await
        };
        tokio::select! {
            never = keep_process => never,
            end = publication.keep_up(template) => Err(end),
        }
    }

    async fn guest_ends(&self) -> anyhow::Error {
        match &self.guest {
            Some(guest) => guest.cell().ended().await,
            None => pending().await,
        }
    }
}

pub(super) fn idle_time(policy: IdlePolicy) -> Duration {
    seconds(policy.max_idle_duration_seconds)
}

fn seconds(count: u32) -> Duration {
    Duration::from_secs(count.into())
}
