//! The state of suspended microVMs on disk. All of this blocks.
//!
//! ```text
//! microvms/<id>/suspended.json   commits a save; removed before the guest runs on
//! microvms/<id>/<generation>/    the engine's files
//! ```
//!
//! Memory and disk are valid only as a pair, and a running guest changes its disk. So a state
//! without its manifest has been passed, and is never loaded.

use std::path::{Path, PathBuf};

use anyhow::Result;
use fs_err as fs;
use hearth_protocol::host::LaunchSpec;
use hearth_protocol::{MicrovmId, Timestamp};
use serde::{Deserialize, Serialize};

use crate::durable;
use crate::engine::Snapshot;

const MANIFEST: &str = "suspended.json";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Cause {
    Idle,
    Order,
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
                Some(manifest) => manifests.push(manifest),
                None => fs::remove_dir_all(entry)?,
            }
        }
        Ok((Self { dir }, manifests))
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
        let manifest = Manifest { spec, suspension, generations: names.map(Into::into).collect() };
        durable::write_json(&self.dir.join(MANIFEST), &manifest)
    }

    pub(super) fn snapshot(&self, manifest: &Manifest, base: &Path) -> Snapshot {
        let generations = manifest.generations.iter().map(|name| self.dir.join(name)).collect();
        Snapshot { base: base.to_owned(), generations }
    }

    /// Makes sure that what is saved will not be loaded, not even after a power cut.
    pub(super) fn pass(&self) -> Result<()> {
        let manifest = self.dir.join(MANIFEST);
        if manifest.exists() {
            durable::remove(&manifest)?;
        }
        Ok(())
    }

    /// Removes the generations that are no part of `snapshot`.
    pub(super) fn prune(&self, snapshot: &Snapshot) -> Result<()> {
        for entry in fs::read_dir(&self.dir)? {
            let path = entry?.path();
            if path.is_dir() && !snapshot.generations.contains(&path) {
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
