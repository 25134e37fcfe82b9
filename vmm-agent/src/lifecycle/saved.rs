//! The state of suspended microVMs on disk. All of this blocks.
//!
//! ```text
//! microvms/<id>/suspended.json   commits a save; removed before the guest runs on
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
use tempfile::TempDir;

use crate::durable;
use crate::engine::{Content, Snapshot};

const MANIFEST: &str = "suspended.json";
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
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Suspension {
    pub(super) cause: Cause,
    pub(super) at: Timestamp,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub(crate) spec: LaunchSpec,
    pub(super) suspension: Suspension,
    /// Names of folders beside the manifest, oldest first.
    generations: Vec<PathBuf>,
    content: Content,
    /// Read from their own file.
    #[serde(skip)]
    pub(super) checkpoints: Vec<SavedCheckpoint>,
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
    /// Also returns every state that can be loaded, and removes the others.
    pub(crate) fn open(dir: PathBuf) -> Result<(Self, Vec<Manifest>)> {
        fs::create_dir_all(&dir)?;
        let mut manifests = Vec::new();
        for entry in fs::read_dir(&dir)? {
            let entry = entry?.path();
            match durable::read_json(&entry.join(MANIFEST))? {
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
        if !self.dir.exists() {
            fs::create_dir(&self.dir)?;
            durable::sync_dir(&self.dir)?;
        }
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
        let manifest = Manifest { spec, suspension, generations, content, checkpoints: Vec::new() };
        snapshot.sync()?;
        durable::write_json(&self.dir.join(MANIFEST), &manifest)
    }

    pub(super) fn snapshot(&self, manifest: &Manifest, base: &Path) -> Snapshot {
        let generations = manifest.generations.iter().map(|name| self.dir.join(name)).collect();
        Snapshot { base: base.to_owned(), generations, content: manifest.content }
    }

    pub(super) fn checkpoint(&self, checkpoint: &SavedCheckpoint, base: &Path) -> Snapshot {
        let generations = vec![self.dir.join(&checkpoint.generation)];
        Snapshot { base: base.to_owned(), generations, content: checkpoint.content }
    }

    pub(super) fn commit_checkpoints(&self, checkpoints: &[SavedCheckpoint]) -> Result<()> {
        durable::write_json(&self.dir.join(CHECKPOINTS), &checkpoints)
    }

    /// Makes sure that what is saved will not be loaded, not even after a power cut.
    pub(super) fn pass(&self) -> Result<()> {
        let manifest = self.dir.join(MANIFEST);
        if manifest.exists() {
            durable::remove(&manifest)?;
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
}
