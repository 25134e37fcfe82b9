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
use super::{Door, Engine, Machine, Snapshot, Vmm};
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

    async fn start(&self, cell: &Cell, jail: Jail, snapshot: Option<&Snapshot>) -> Result<Process> {
        let api = jail.start(cell, &self.runtime).await?;
        Ok(Process {
            api,
            jail,
            snapshot: snapshot.cloned(),
            drives: Vec::new(),
            can_diff: self.can_diff,
            knows_dirty_pages: true,
            has_run: false,
        })
    }
}

#[async_trait]
impl Engine for Firecracker {
    fn sizes(&self, snapshot: &Snapshot) -> (u64, u64) {
        (snapshot.bytes(MEMORY), snapshot.bytes(DISK))
    }

    async fn boot(&self, cell: &Cell, machine: &Machine) -> Result<Box<dyn Vmm>> {
        let jail = Jail::create(cell)?;
        let drives = self.drives.of(&machine.layers).await?;
        for (number, drive) in drives.iter().enumerate() {
            jail.share(&drive.file, &jail::drive_name(number))?;
        }
        jail.share(&self.kernel, KERNEL)?;
        jail.write(INITRAMFS, &self.initramfs.with_drives(&drives)?)?;
        jail.copy_disk(&self.drives.blank_disk(machine.size.disk_gib).await?).await?;

        let mut process = self.start(cell, jail, None).await?;
        for request in api::boot(machine.size, drives.len()) {
            process.api.send(request).await?;
        }
        process.drives = drives.into_iter().map(|drive| drive.file).collect();
        Ok(Box::new(process))
    }

    async fn prepare(&self, cell: &Cell, _: &Machine, snapshot: &Snapshot) -> Result<Box<dyn Vmm>> {
        let jail = Jail::create(cell)?;
        let names = (0..).map(jail::drive_name);
        for name in names.take_while(|name| snapshot.base.join(name).exists()) {
            jail.share(&snapshot.base.join(&name), &name)?;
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
        let mut process = self.start(cell, jail, Some(snapshot)).await?;
        // This only makes the VM and maps its memory. No page is read until it runs.
        process.api.send(api::load()).await?;
        Ok(Box::new(process))
    }
}

struct Process {
    api: Api,
    jail: Jail,
    /// What it last loaded or saved; `None` if it was booted.
    snapshot: Option<Snapshot>,
    /// The image's drives, if it was booted.
    drives: Vec<PathBuf>,
    can_diff: bool,
    /// Every attempt to save clears the dirty set, so after a failed one no diff would be whole.
    knows_dirty_pages: bool,
    /// Since its last load or save, whose disk it shares.
    has_run: bool,
}

#[async_trait]
impl Vmm for Process {
    async fn load(&mut self, _: &Cell) -> Result<()> {
        Ok(())
    }

    async fn open_door(&self, _: &Cell) -> Result<Door> {
        self.jail.open_door()
    }

    async fn run(&mut self, _: &Cell) -> Result<()> {
        self.has_run |= self.api.is_open();
        self.api.send(if self.snapshot.is_some() { api::resume() } else { api::start() }).await
    }

    async fn save(&mut self, _: &Cell, dir: &Path, _: &mut Door) -> Result<Snapshot> {
        self.api.send(api::pause()).await?;
        let knew_dirty_pages = std::mem::replace(&mut self.knows_dirty_pages, false);
        // The diff of a booted VM is whole in itself, however the filesystem treats holes.
        let is_diff = knew_dirty_pages && (self.can_diff || self.snapshot.is_none());
        let kind = if is_diff { SnapshotType::Diff } else { SnapshotType::Full };
        let (previous, next) = (self.snapshot.clone(), dir.to_owned());
        let snapshot = blocking(move || memory::begin_generation(previous, kind, &next)).await?;

        let loans = [
            self.jail.lend(&dir.join(MEMORY), NEW_MEMORY)?,
            self.jail.lend(&dir.join(STATE), NEW_STATE)?,
        ];
        self.api.send(api::save(kind)).await?;
        for loan in loans {
            loan.take_back()?;
        }
        self.jail.keep_disk(&dir.join(DISK))?;
        for (number, drive) in self.drives.iter().enumerate() {
            fs::hard_link(drive, dir.join(jail::drive_name(number)))?;
        }
        Ok(snapshot)
    }

    fn has_spoiled_snapshot(&self) -> bool {
        self.has_run
    }

    fn saved(&mut self, snapshot: &Snapshot) {
        self.has_run = false;
        self.snapshot = Some(snapshot.clone());
        self.knows_dirty_pages = true;
    }
}
