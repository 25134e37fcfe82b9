//! From an image's snapshot to a running microVM.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::sleep;

use super::driver::{Driver, Phase};
use super::end::End;
use super::transitions::Unfit;
use crate::blocking::blocking;
use crate::build::{self, Failure};
use crate::guest::Channel;

/// Where the build has made no trial restore, the first launch is one for this long.
const TRIAL: Duration = Duration::from_secs(1);

impl Driver {
    #[tracing::instrument(level = "debug", skip_all)]
    pub(super) async fn launch(&mut self) -> Result<Phase, End> {
        let mut channel = match self.start_guest().await {
            // The fault may have been that VMM's, and that of the other spares.
            Err(error) if !error.is::<Unfit>() => {
                self.services.pool.forget(self.template.build);
                self.start_guest().await
            }
            started => started,
        };
        if let (Err(error), None) = (&channel, &self.guest) {
            self.renew(error).await?;
            channel = self.start_guest().await;
        }
        let mut channel = channel?;
        if !self.template.recipe.starts_late {
            self.call_run_hook(&channel).await?;
        } else if let Err(failure) = self.start_app(&mut channel).await {
            self.log.say(&format!("[hearth: {failure}]"));
            return Err(if let Failure::Internal(error) = failure {
                error.into()
            } else {
                End::AppDidNotStart
            });
        }
        if let Some(lesson) = self.guest()?.lesson() {
            tokio::spawn(async move {
                sleep(TRIAL).await;
                // If the guest has ended by then, the next is the trial.
                blocking(lesson).await
            });
        }
        self.begin(channel, None).await
    }

    /// Until now the next server would not have taken it on, as it had nothing to lose.
    pub(super) async fn begin(
        &mut self,
        channel: Channel,
        reason: Option<String>,
    ) -> Result<Phase, End> {
        self.note_running(self.instance.spec()).await?;
        Ok(self.open(channel, reason))
    }

    /// If it is the load that fails, there is no guest afterwards.
    async fn start_guest(&mut self) -> Result<Channel> {
        self.end_guest().await;
        self.guest = Some(self.load(&self.snapshot).await?);
        self.thaw(Some(self.id().to_string())).await
    }

    async fn renew(&mut self, error: &anyhow::Error) -> Result<()> {
        self.services.capacity.admit_to_disk(0).with_context(|| format!("{error:#}"))?;
        tracing::warn!("taking its image's snapshot again, as that does not load: {error:#}");
        self.template = Box::pin(build::renew(&self.services, &self.template)).await?;
        self.snapshot = self.template.snapshot.clone();
        Ok(())
    }
}
