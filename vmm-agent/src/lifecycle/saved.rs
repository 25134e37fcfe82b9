//! What a later server finds of each microVM. All of this blocks.
//!
//! ```text
//! microvms/<id>/suspended.json   commits a save; becomes passed.json before the guest runs on
//! microvms/<id>/running.json     names its cell, and counts only without the above
//! microvms/<id>/owes-*           see `Debt`
//! microvms/<id>/checkpoints.json names the generations that are checkpoints
//! microvms/<id>/<generation>/    the engine's files
//! microvms/capture-*/            a copy that is on its way to a child, a checkpoint or an image
//! ```
//!
//! Memory and disk are valid only as a pair, and a running guest changes its disk. So a state
//! without its manifest has been passed, and is never loaded.

use std::path::{Path, PathBuf};

use anyhow::Result;
use fs_err as fs;
use hearth_protocol::api::Checkpoint;
use hearth_protocol::host::LaunchSpec;
use hearth_protocol::{MicrovmId, Timestamp};
use serde::{Deserialize, Serialize};
use strum::Display;
use tempfile::TempDir;

use crate::cell::Address;
use crate::durable;
use crate::engine::{Content, Snapshot};

const MANIFEST: &str = "suspended.json";
const PASSED: &str = "passed.json";
const RUNNING: &str = "running.json";
const CHECKPOINTS: &str = "checkpoints.json";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Cause {
    Idle,
    Order,
    /// A deadline, a fork, a stop or the like, which no hook's failure may turn into an end.
    Own,
    /// The server is stopping. The microVM comes back unasked.
    Shutdown,
    /// The host is short of memory. Likewise, once that has passed.
    Pressure,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Suspension {
    pub(super) cause: Cause,
    pub(super) at: Timestamp,
}

/// What has been begun, and is for the next server to finish if this one dies.
#[derive(Clone, Copy, Display)]
#[strum(prefix = "owes-", serialize_all = "lowercase")]
pub(super) enum Debt {
    /// The app has been told of a suspend.
    Resume,
    Stop,
    End,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub(crate) spec: LaunchSpec,
    /// The name of the image's snapshot that it began from.
    pub(crate) base: PathBuf,
    #[serde(flatten)]
    pub(super) left: Left,
    /// Read from their own file.
    #[serde(skip)]
    pub(super) checkpoints: Vec<SavedCheckpoint>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Left {
    Running(Address),
    Suspended {
        suspension: Suspension,
        /// Names of folders beside the manifest, oldest first.
        generations: Vec<PathBuf>,
        content: Content,
    },
}

impl Manifest {
    fn new(spec: LaunchSpec, snapshot: &Snapshot, left: Left) -> Self {
        Self { spec, base: snapshot.base_name(), left, checkpoints: Vec::new() }
    }

    pub(crate) fn cell(&self) -> Option<&Address> {
        if let Left::Running(cell) = &self.left { Some(cell) } else { None }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct SavedCheckpoint {
    #[serde(flatten)]
    pub(super) checkpoint: Checkpoint,
    /// The name of its folder. No guest ever runs on that, only on copies.
    pub(super) generation: PathBuf,
    pub(super) content: Content,
}

pub(crate) struct SavedStates {
    dir: PathBuf,
}

impl SavedStates {
    /// Also returns every microVM that can be loaded or adopted, and removes the others.
    pub(crate) fn open(dir: PathBuf) -> Result<(Self, Vec<Manifest>)> {
        fs::create_dir_all(&dir)?;
        let mut manifests = Vec::new();
        for entry in fs::read_dir(&dir)? {
            let entry = entry?.path();
            // Only a power cut garbles this one, and no guest runs on through that.
            let running = || durable::read_json(&entry.join(RUNNING)).ok().flatten();
            match durable::read_json(&entry.join(MANIFEST))?.or_else(running) {
                Some(manifest) => {
                    let checkpoints =
                        durable::read_json(&entry.join(CHECKPOINTS))?.unwrap_or_default();
                    manifests.push(Manifest { checkpoints, ..manifest });
                }
                None => fs::remove_dir_all(entry)?,
            }
        }
        Ok((Self { dir }, manifests))
    }

    pub(super) fn new_capture(&self) -> Result<TempDir> {
        Ok(TempDir::with_prefix_in("capture-", &self.dir)?)
    }

    pub(super) fn of(&self, microvm: MicrovmId) -> SavedState {
        SavedState { dir: self.dir.join(microvm.to_string()) }
    }
}

#[derive(Clone)]
pub(super) struct SavedState {
    dir: PathBuf,
}

impl SavedState {
    pub(super) fn new_generation(&self) -> Result<PathBuf> {
        self.make()?;
        Ok(tempfile::Builder::new().prefix("generation-").tempdir_in(&self.dir)?.keep())
    }

    pub(super) fn commit(
        &self,
        spec: LaunchSpec,
        suspension: Suspension,
        snapshot: &Snapshot,
    ) -> Result<()> {
        let names = snapshot.generations.iter().filter_map(|dir| dir.file_name());
        let (generations, content) = (names.map(Into::into).collect(), snapshot.content);
        let left = Left::Suspended { suspension, generations, content };
        snapshot.sync()?;
        durable::sync(&self.dir.with_file_name(""))?;
        durable::write_json(&self.dir.join(MANIFEST), &Manifest::new(spec, snapshot, left))
    }

    pub(super) fn note_running(
        &self,
        spec: LaunchSpec,
        snapshot: &Snapshot,
        cell: Address,
    ) -> Result<()> {
        self.make()?;
        durable::jot_json(
            &self.dir.join(RUNNING),
            &Manifest::new(spec, snapshot, Left::Running(cell)),
        )
    }

    /// An empty file, so that a full disk is no obstacle. Nor is any other failure worth giving up for.
    pub(super) fn owe(&self, debt: Debt) {
        if let Err(error) = self.make().and_then(|()| fs::write(self.marker(debt), "")) {
            tracing::warn!("noting what is under way: {error}");
        }
    }

    pub(super) fn owes(&self, debt: Debt) -> bool {
        self.marker(debt).exists()
    }

    pub(super) fn settle(&self, debt: Debt) {
        let _ = std::fs::remove_file(self.marker(debt));
    }

    pub(super) fn snapshot(&self, base: &Path, names: &[PathBuf], content: Content) -> Snapshot {
        let generations = names.iter().map(|name| self.dir.join(name)).collect();
        Snapshot { base: base.to_owned(), generations, content }
    }

    pub(super) fn checkpoint(&self, checkpoint: &SavedCheckpoint, base: &Path) -> Snapshot {
        self.snapshot(base, std::slice::from_ref(&checkpoint.generation), checkpoint.content)
    }

    pub(super) fn commit_checkpoints(&self, checkpoints: &[SavedCheckpoint]) -> Result<()> {
        durable::write_json(&self.dir.join(CHECKPOINTS), &checkpoints)
    }

    /// Makes sure that what is saved will not be loaded, not even after a power cut.
    pub(super) fn pass(&self) -> Result<()> {
        let manifest = self.dir.join(MANIFEST);
        if manifest.exists() {
            durable::rename(&manifest, &self.dir.join(PASSED))?;
        }
        Ok(())
    }

    /// Undoes that if the guest has not run after all. Unlike a commit, it works on a full disk.
    pub(super) fn unpass(&self) -> Result<()> {
        let manifest = self.dir.join(MANIFEST);
        if !manifest.exists() {
            durable::rename(&self.dir.join(PASSED), &manifest)?;
        }
        Ok(())
    }

    /// Removes the generations that are no part of `snapshot`, and no checkpoint.
    pub(super) fn prune(&self, snapshot: &Snapshot, checkpoints: &[SavedCheckpoint]) -> Result<()> {
        for entry in fs::read_dir(&self.dir)? {
            let path = entry?.path();
            let is_checkpoint = checkpoints.iter().any(|it| path.ends_with(&it.generation));
            if path.is_dir() && !is_checkpoint && !snapshot.generations.contains(&path) {
                fs::remove_dir_all(path)?;
            }
        }
        Ok(())
    }

    pub(super) fn remove(&self) -> Result<()> {
        self.pass()?;
        Ok(durable::clear(&self.dir)?)
    }

    fn make(&self) -> std::io::Result<()> {
        fs::create_dir_all(&self.dir)
    }

    fn marker(&self, debt: Debt) -> PathBuf {
        self.dir.join(debt.to_string())
    }
}
