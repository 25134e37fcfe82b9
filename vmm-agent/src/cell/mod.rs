//! A cell is all that one VMM holds on the host: a folder, a cgroup, a network slot and a console.
//!
//! It is a guard. Dropping it kills the VMM and releases the rest, whichever step had failed.

mod cgroup;
mod console;

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use fs_err as fs;
use hearth_protocol::MicrovmId;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio_util::task::TaskTracker;
use uuid::Uuid;

pub(crate) use self::cgroup::Cgroup;
use self::console::Console;
use crate::network::Slot;

/// Makes cells, and knows when the last is gone.
pub(crate) struct Cells {
    dir: PathBuf,
    cgroup: Cgroup,
    releases: TaskTracker,
}

impl Cells {
    /// Ends whatever a server that died left in `dir`. Blocks.
    pub(crate) fn open(dir: PathBuf) -> Result<Self> {
        let name = blake3::hash(dir.as_os_str().as_encoded_bytes()).to_hex();
        let cgroup = Cgroup::root()?.child(&format!("hearth-{}", &name[..12]))?;
        for leftover in cgroup.children()? {
            leftover.destroy()?;
        }
        crate::durable::clear(&dir)?;
        fs::create_dir(&dir)?;
        Ok(Self { dir, cgroup, releases: TaskTracker::new() })
    }

    pub(crate) fn create(&self, slot: Slot) -> Result<Cell> {
        let name = Uuid::new_v4().simple().to_string();
        let held = Held { dir: self.dir.join(&name), cgroup: self.cgroup.child(&name)?, slot };
        let releases = self.releases.clone();
        let cell = Cell {
            held: Some(held),
            console: Console::default(),
            releases,
            runtime: Handle::current(),
        };
        fs::create_dir(cell.dir())?;
        Ok(cell)
    }

    /// Waits for the cells that have been dropped.
    pub(crate) async fn close(&self) -> Result<()> {
        self.releases.close();
        self.releases.wait().await;
        self.cgroup.destroy()
    }
}

pub(crate) struct Cell {
    /// `None` only while the cell is being dropped.
    held: Option<Held>,
    console: Console,
    releases: TaskTracker,
    runtime: Handle,
}

struct Held {
    dir: PathBuf,
    cgroup: Cgroup,
    slot: Slot,
}

impl Cell {
    pub(crate) fn dir(&self) -> &Path {
        &self.held().dir
    }

    pub(crate) fn cgroup(&self) -> &Cgroup {
        &self.held().cgroup
    }

    pub(crate) fn slot(&self) -> &Slot {
        &self.held().slot
    }

    pub(crate) fn console(&self) -> &Console {
        &self.console
    }

    /// The command that starts the VMM: in the cgroup, and writing to the console.
    pub(crate) fn command(&self, program: &Path) -> Result<Command> {
        let output = self.console.connect()?;
        let mut command = Command::new(program);
        command.env_clear().process_group(0).stdin(Stdio::null());
        command.stdout(output.try_clone()?).stderr(output);
        self.cgroup().enrol(&mut command)?;
        Ok(command)
    }

    /// Records whose cell this is, for an operator who starts from a process or a folder.
    pub(crate) fn assign(&self, microvm: MicrovmId) -> Result<()> {
        Ok(fs::os::unix::fs::symlink(microvm.to_string(), self.dir().join("microvm"))?)
    }

    /// Like dropping it, but returns only when all is released.
    pub(crate) async fn destroy(mut self) {
        if let Some(release) = self.start_release() {
            let _ = release.await;
        }
    }

    fn held(&self) -> &Held {
        self.held.as_ref().expect("a cell is whole until it is dropped")
    }

    fn start_release(&mut self) -> Option<JoinHandle<()>> {
        let Held { dir, cgroup, slot } = self.held.take()?;
        let release = move || {
            let steps = [
                cgroup.destroy().context("ending its processes"),
                slot.remove().context("removing its link"),
                fs::remove_dir_all(&dir).context("removing its files"),
            ];
            for error in steps.into_iter().filter_map(Result::err) {
                tracing::error!("releasing the cell {}: {error:#}", dir.display());
            }
        };
        Some(self.releases.spawn_blocking_on(release, &self.runtime))
    }
}

impl Drop for Cell {
    fn drop(&mut self) {
        self.start_release();
    }
}
