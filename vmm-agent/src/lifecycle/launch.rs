//! From an image's snapshot to a running microVM.

use anyhow::{Context, Result};

use super::driver::{Driver, Phase};
use super::end::End;
use super::transitions::Unfit;
use crate::build::{self, Failure};
use crate::guest::{Channel, Guest};

impl Driver {
    pub(super) async fn launch(&mut self) -> Result<Phase, End> {
        let loaded = match self.load(&self.snapshot).await {
            // The fault may have been that one VMM's.
            Err(error) if !error.is::<Unfit>() => self.load(&self.snapshot).await,
            loaded => loaded,
        };
        self.guest = Some(match loaded {
            Ok(guest) => guest,
            Err(error) => self.load_renewed(error).await?,
        });
        let mut channel = self.thaw(Some(self.id().to_string())).await?;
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

    async fn load_renewed(&mut self, error: anyhow::Error) -> Result<Guest> {
        self.services.capacity.admit_to_disk(0).with_context(|| format!("{error:#}"))?;
        tracing::warn!("taking its image's snapshot again, as that does not load: {error:#}");
        self.template = Box::pin(build::renew(&self.services, &self.template)).await?;
        self.snapshot = self.template.snapshot.clone();
        self.load(&self.snapshot).await
    }
}
