//! One Firecracker process, from its first run on.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use fs_err as fs;
use serde::{Deserialize, Serialize};
use tracing::{Instrument, debug_span};

use super::api::{self, Api, SnapshotType};
use super::jail::{self, DISK, Jail, MEMORY, NEW_MEMORY, NEW_STATE, STATE};
use super::{memory, working_set};
use crate::blocking::blocking;
use crate::cell::Cell;
use crate::durable;
use crate::engine::origin::Programs;
use crate::engine::{Content, Door, Lesson, Snapshot, Vmm, sparse};

const LINEAGE: &str = "lineage.json";

/// What the next save can build on. The cell has a copy, for a server that adopts the process.
#[derive(Serialize, Deserialize)]
pub(super) struct Lineage {
    /// What it last loaded or saved; `None` if it is yet to make its image's.
    pub(super) snapshot: Option<Snapshot>,
    /// Its memory owes nothing to a snapshot, and has not been saved yet.
    pub(super) is_booted: bool,
    /// Every attempt to save clears the dirty set, so after a failed one no diff would be whole.
    knows_dirty_pages: bool,
}

impl Lineage {
    pub(super) fn booted(base: Option<&Path>) -> Self {
        Self { snapshot: base.map(Snapshot::of_image), is_booted: true, knows_dirty_pages: true }
    }

    pub(super) fn from(snapshot: &Snapshot) -> Self {
        Self { snapshot: Some(snapshot.clone()), is_booted: false, knows_dirty_pages: true }
    }

    pub(super) fn read(cell: &Cell) -> Result<Self> {
        durable::read_json(&cell.dir().join(LINEAGE))?.context("its lineage is missing")
    }

    pub(super) fn write(&self, cell: &Cell) -> Result<()> {
        durable::jot_json(&cell.dir().join(LINEAGE), self)
    }
}

pub(super) struct Process {
    pub(super) api: Api,
    pub(super) jail: Jail,
    pub(super) lineage: Lineage,
    /// These two go into the image's snapshot, if it makes that.
    pub(super) drives: Vec<PathBuf>,
    pub(super) programs: Arc<Programs>,
    pub(super) can_diff: bool,
    /// It is yet to load a snapshot.
    pub(super) is_empty: bool,
    /// Since its last load or save, whose disk it shares.
    pub(super) has_run: bool,
}

#[async_trait]
impl Vmm for Process {
    async fn get_ahead(&mut self, _: &Cell) -> Result<()> {
        if self.is_empty {
            let (base, merged) = (self.base()?, self.jail.path(MEMORY));
            blocking(move || memory::begin_merge(&base, &merged)).await?;
            self.prefetch();
        }
        Ok(())
    }

    async fn load(&mut self, cell: &Cell, snapshot: &Snapshot) -> Result<()> {
        if !std::mem::take(&mut self.is_empty) {
            return Ok(());
        }
        self.jail.share(&snapshot.newest().join(STATE), STATE)?;
        if snapshot.generations.is_empty() {
            self.jail.share(&snapshot.base.join(MEMORY), MEMORY)?;
            self.jail.copy_disk(&snapshot.base.join(DISK)).await?;
        } else {
            let (all, merged) = (snapshot.clone(), self.jail.path(MEMORY));
            blocking(move || memory::merge(&all, &merged)).instrument(debug_span!("merge")).await?;
            self.jail.adopt_disk(&snapshot.newest().join(DISK))?;
            self.lineage = Lineage::from(snapshot);
            self.lineage.write(cell)?;
        }
        // This only makes the VM and maps its memory. No page is read until it runs.
        self.api.send(api::load()).await
    }

    fn prefetch(&self) {
        if let (Ok(base), Ok(memory)) = (self.base(), self.jail.open(MEMORY)) {
            tokio::task::spawn_blocking(move || working_set::prefetch(&base, &memory));
        }
    }

    fn lesson(&self, cell: &Cell) -> Option<Lesson> {
        let base = self.base().ok().filter(|base| !working_set::is_known(base))?;
        let pid = cell.cgroup().members().ok()?.first()?.as_raw_pid();
        let vmm = procfs::process::Process::new(pid).ok()?;
        Some(Box::pin(async {
            if let Err(error) = blocking(move || working_set::record(&vmm, &base)).await {
                tracing::debug!("noting its working set: {error:#}");
            }
        }))
    }

    async fn open_door(&self, _: &Cell) -> Result<Door> {
        self.jail.open_door()
    }

    async fn run(&mut self, _: &Cell) -> Result<()> {
        let is_new = self.lineage.is_booted && !self.has_run;
        self.has_run |= self.api.is_open();
        self.api.send(if is_new { api::start() } else { api::resume() }).await
    }

    async fn pause(&mut self, _: &Cell) -> Result<()> {
        self.api.send(api::pause()).await
    }

    async fn save(&mut self, cell: &Cell, dir: &Path, content: Content) -> Result<Snapshot> {
        self.pause(cell).await?;
        self.jail.keep_disk(&dir.join(DISK))?;
        let (previous, is_booted) = (self.lineage.snapshot.clone(), self.lineage.is_booted);
        match (content, &previous) {
            (Content::Disk, Some(it)) => return Ok(Snapshot { content, ..it.at(dir) }),
            (_, Some(_)) => {}
            (_, None) => self.furnish_image(dir)?,
        }
        // The diff of a booted VM is whole in itself, however the filesystem treats holes.
        let is_diff = self.lineage.knows_dirty_pages && (self.can_diff || is_booted);
        let (stands_alone, next) = (is_booted || !is_diff, dir.to_owned());
        Lineage { knows_dirty_pages: false, snapshot: previous.clone(), is_booted }.write(cell)?;
        self.lineage.knows_dirty_pages = false;
        let snapshot =
            blocking(move || memory::begin_generation(previous, stands_alone, &next)).await?;

        let loans = [
            self.jail.lend(&dir.join(MEMORY), NEW_MEMORY)?,
            self.jail.lend(&dir.join(STATE), NEW_STATE)?,
        ];
        let kind = if is_diff { SnapshotType::Diff } else { SnapshotType::Full };
        self.api.send(api::save(kind)).await?;
        for loan in loans {
            loan.take_back()?;
        }
        if snapshot.generations.is_empty() {
            let memory = dir.join(MEMORY);
            blocking(move || sparse::hollow(&memory)).await?;
        }
        Ok(snapshot)
    }

    fn runs_on(&self) -> bool {
        false
    }

    fn has_spoiled_snapshot(&self) -> bool {
        self.has_run
    }

    fn saved(&mut self, cell: &Cell, snapshot: &Snapshot) {
        (self.has_run, self.lineage) = (false, Lineage::from(snapshot));
        // Failing that, the cell's copy still asks for a full save. A disk alone ends the process.
        if snapshot.content == Content::Whole {
            let _ = self.lineage.write(cell);
        }
    }
}

impl Process {
    fn base(&self) -> Result<PathBuf> {
        Ok(self.lineage.snapshot.as_ref().context("it has no image yet")?.base.clone())
    }

    fn furnish_image(&self, dir: &Path) -> Result<()> {
        for (number, drive) in self.drives.iter().enumerate() {
            fs::hard_link(drive, dir.join(jail::drive_name(number)))?;
        }
        self.programs.sign(dir)
    }
}
