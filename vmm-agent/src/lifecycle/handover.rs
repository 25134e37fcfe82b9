//! How a running microVM passes from one server to the next, whether the first leaves or dies.

use anyhow::Result;
use hearth_protocol::AllowList;
use hearth_protocol::api::Lifetime;
use hearth_protocol::host::LaunchSpec;

use super::driver::{Driver, Phase};
use super::end::End;
use super::metadata;
use super::saved::{Cause, Debt};
use crate::cell::Address;

/// What can change of a note for the next server.
#[derive(PartialEq)]
pub(super) struct Note(Address, Lifetime, Option<AllowList>);

impl Note {
    fn of(cell: &Address, spec: &LaunchSpec) -> Self {
        Self(cell.clone(), spec.lifetime, spec.egress.only.clone())
    }
}

impl Driver {
    /// From here on the next server would adopt the guest, with this `spec`.
    #[tracing::instrument(level = "debug", skip_all)]
    pub(super) async fn note_running(&mut self, spec: LaunchSpec) -> Result<()> {
        let cell = self.guest()?.cell().address().clone();
        let note = Some(Note::of(&cell, &spec));
        // So most wakes write nothing.
        if self.noted != note {
            let snapshot = self.snapshot.clone();
            self.on_disk(move |saved| saved.note_running(spec, &snapshot, cell)).await?;
            self.noted = note;
        }
        Ok(())
    }

    /// A suspend or a copy that was under way is undone, and a stop is finished.
    pub(super) async fn take_over(&mut self, cell: Address) -> Result<Phase, End> {
        self.noted = Some(Note::of(&cell, &self.instance.spec));
        let (template, egress) = (&self.template, self.instance.spec().egress);
        let (guest, snapshot) = self.services.pool.adopt(cell, &template.snapshot, &egress).await?;
        guest.cell().slot().serve_metadata(metadata::handler(&self.services, &self.instance));
        self.snapshot = snapshot;
        let channel = self.guest.insert(guest).rejoin(&template.recipe.start.password).await?;
        self.follower = Some(self.log.follow(&channel));
        self.prune().await;
        if self.saved.owes(Debt::Stop) {
            Ok(self.stop(Phase::Running(channel), None).await?.0)
        } else if self.saved.owes(Debt::Resume) {
            self.carry_on(channel, Cause::Own).await
        } else {
            Ok(self.open(channel, None))
        }
    }

    pub(super) async fn leave_running(&mut self) {
        self.instance.gate.close();
        self.instance.gate.drain().await;
        self.finish_output().await;
        if let Some(guest) = self.guest.take() {
            guest.abandon();
        }
    }
}
