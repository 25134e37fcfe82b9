//! Firecracker under its jailer, driven through its API socket.
//!
//! Clones map their image's memory file privately, so they share every page that they do not
//! write. A save holds only the pages written since the one before.

mod api;
pub(crate) mod drives;
mod initramfs;
mod jail;
mod memory;
mod sparse;

use std::path::{Path, PathBuf};

use anyhow::Result;
use async_trait::async_trait;
use fs_err as fs;

use self::api::{Api, SnapshotType};
use self::drives::Drives;
use self::initramfs::Initramfs;
pub(crate) use self::jail::make_shareable;
use self::jail::{DISK, INITRAMFS, Jail, KERNEL, MEMORY, NEW_MEMORY, NEW_STATE, STATE};
use super::{Content, Door, Engine, Machine, Snapshot, Vmm};
use crate::Runtime;
use crate::blocking::blocking;
use crate::cell::Cell;

pub(super) struct Firecracker {
    runtime: Runtime,
    kernel: PathBuf,
    initramfs: Initramfs,
    drives: Drives,
    can_diff: bool,
}

impl Firecracker {
    pub(super) fn new(runtime: &Runtime, dir: &Path, guest_init: &[u8]) -> Result<Self> {
        let kernel = dir.join(KERNEL);
        jail::import(&runtime.kernel(), &kernel)?;
        Ok(Self {
            runtime: runtime.clone(),
            kernel,
            initramfs: Initramfs::new(runtime, guest_init)?,
            drives: Drives::new(dir),
            can_diff: sparse::keeps_holes_exactly(dir)?,
        })
    }

    async fn start(&self, cell: &Cell, jail: Jail, snapshot: Option<Snapshot>) -> Result<Process> {
        let api = jail.start(cell, &self.runtime).await?;
        Ok(Process {
            api,
            jail,
            snapshot,
            drives: Vec::new(),
            can_diff: self.can_diff,
            knows_dirty_pages: true,
            is_booted: false,
            has_run: false,
        })
    }

    /// For a jail that has its drives and its disk. `base` is the image's snapshot, if it has one.
    async fn start_kernel(
        &self,
        cell: &Cell,
        jail: Jail,
        machine: &Machine,
        base: Option<&Path>,
    ) -> Result<Process> {
        let layout = drives::layout(&machine.layers);
        let requests = api::boot(machine.size, layout.len());
        jail.share(&self.kernel, KERNEL)?;
        jail.write(INITRAMFS, &self.initramfs.with_drives(layout)?)?;
        let mut process = self.start(cell, jail, base.map(Snapshot::of_image)).await?;
        for request in requests {
            process.api.send(request).await?;
        }
        Ok(Process { is_booted: true, ..process })
    }
}

#[async_trait]
impl Engine for Firecracker {
    fn sizes(&self, snapshot: &Snapshot) -> (u64, u64) {
        (snapshot.bytes(MEMORY), snapshot.bytes(DISK))
    }

    fn loads_late(&self) -> bool {
        false
    }

    fn copy_disk(&self, snapshot: &Snapshot, dir: &Path) -> Result<()> {
        sparse::copy(&snapshot.newest().join(DISK), &dir.join(DISK))
    }

    fn copy_rest(&self, snapshot: &Snapshot, dir: &Path) -> Result<()> {
        if snapshot.content == Content::Whole {
            fs::hard_link(snapshot.newest().join(STATE), dir.join(STATE))?;
            memory::copy(snapshot, dir)?;
        }
        Ok(())
    }

    async fn boot(&self, cell: &Cell, machine: &Machine) -> Result<Box<dyn Vmm>> {
        let jail = Jail::create(cell)?;
        let drives = self.drives.of(&machine.layers).await?;
        for (number, drive) in drives.iter().enumerate() {
            jail.share(drive, &jail::drive_name(number))?;
        }
        jail.copy_disk(&self.drives.blank_disk(machine.size.disk_gib).await?).await?;
        Ok(Box::new(Process { drives, ..self.start_kernel(cell, jail, machine, None).await? }))
    }

    async fn prepare(
        &self,
        cell: &Cell,
        machine: &Machine,
        snapshot: &Snapshot,
    ) -> Result<Box<dyn Vmm>> {
        let jail = Jail::create(cell)?;
        let names = (0..).map(jail::drive_name);
        for name in names.take_while(|name| snapshot.base.join(name).exists()) {
            jail.share(&snapshot.base.join(&name), &name)?;
        }
        if snapshot.content == Content::Disk {
            jail.adopt_disk(&snapshot.newest().join(DISK))?;
            return Ok(Box::new(
                self.start_kernel(cell, jail, machine, Some(&snapshot.base)).await?,
            ));
        }
        jail.share(&snapshot.newest().join(STATE), STATE)?;
        if snapshot.generations.is_empty() {
            jail.share(&snapshot.base.join(MEMORY), MEMORY)?;
            jail.copy_disk(&snapshot.base.join(DISK)).await?;
        } else {
            let (all, merged) = (snapshot.clone(), jail.path(MEMORY));
            blocking(move || memory::merge(&all, &merged)).await?;
            jail.adopt_disk(&snapshot.newest().join(DISK))?;
        }
        let mut process = self.start(cell, jail, Some(snapshot.clone())).await?;
        // This only makes the VM and maps its memory. No page is read until it runs.
        process.api.send(api::load()).await?;
        Ok(Box::new(process))
    }
}

struct Process {
    api: Api,
    jail: Jail,
    /// What it last loaded or saved; `None` if it is yet to make its image's.
    snapshot: Option<Snapshot>,
    /// The image's drives, in that case.
    drives: Vec<PathBuf>,
    can_diff: bool,
    /// Every attempt to save clears the dirty set, so after a failed one no diff would be whole.
    knows_dirty_pages: bool,
    /// Its memory owes nothing to a snapshot, and has not been saved yet.
    is_booted: bool,
    /// Since its last load or save, whose disk it shares.
    has_run: bool,
}

#[async_trait]
impl Vmm for Process {
    async fn load(&mut self, _: &Cell, _: &Snapshot) -> Result<()> {
        Ok(())
    }

    async fn open_door(&self, _: &Cell) -> Result<Door> {
        self.jail.open_door()
    }

    async fn run(&mut self, _: &Cell) -> Result<()> {
        let request = if self.is_booted && !self.has_run { api::start() } else { api::resume() };
        self.has_run |= self.api.is_open();
        self.api.send(request).await
    }

    async fn save(
        &mut self,
        _: &Cell,
        dir: &Path,
        content: Content,
        _: &mut Door,
    ) -> Result<Snapshot> {
        self.api.send(api::pause()).await?;
        self.jail.keep_disk(&dir.join(DISK))?;
        if let (Content::Disk, Some(snapshot)) = (content, &self.snapshot) {
            return Ok(Snapshot { content, ..snapshot.at(dir) });
        }
        let knew_dirty_pages = std::mem::replace(&mut self.knows_dirty_pages, false);
        // The diff of a booted VM is whole in itself, however the filesystem treats holes.
        let is_diff = knew_dirty_pages && (self.can_diff || self.is_booted);
        let kind = if is_diff { SnapshotType::Diff } else { SnapshotType::Full };
        let (previous, next) = (self.snapshot.clone(), dir.to_owned());
        let stands_alone = self.is_booted || !is_diff;
        let snapshot =
            blocking(move || memory::begin_generation(previous, stands_alone, &next)).await?;

        let loans = [
            self.jail.lend(&dir.join(MEMORY), NEW_MEMORY)?,
            self.jail.lend(&dir.join(STATE), NEW_STATE)?,
        ];
        self.api.send(api::save(kind)).await?;
        for loan in loans {
            loan.take_back()?;
        }
        for (number, drive) in self.drives.iter().enumerate() {
            fs::hard_link(drive, dir.join(jail::drive_name(number)))?;
        }
        Ok(snapshot)
    }

    fn has_spoiled_snapshot(&self) -> bool {
        self.has_run
    }

    fn saved(&mut self, snapshot: &Snapshot) {
        (self.has_run, self.is_booted) = (false, false);
        self.snapshot = Some(snapshot.clone());
        self.knows_dirty_pages = true;
    }
}
