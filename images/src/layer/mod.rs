//! Layers: immutable trees in overlayfs's form, named by a hash of their content.
//!
//! ```text
//! <store>/<id>/tree/         the files; engines may keep what they derive from them beside it
//! <store>/<id>/notes.json    see `notes`
//! <store>/staging/           layers that are being written
//! <store>/steps/, memos/     see `cache`
//! ```

mod cache;
mod collect;
mod draft;
mod notes;
mod stack;
mod unpack;
mod writer;

use std::fmt;
use std::io::{self, Read};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use anyhow::Result;
use fs_err as fs;
use serde::{Deserialize, Serialize, Serializer};
use tempfile::TempDir;

pub(crate) use self::cache::Key;
pub(crate) use self::draft::Draft;
use self::notes::Notes;
pub(crate) use self::stack::Stack;
pub(crate) use self::unpack::{Dialect, Unpacking, is_archive};
pub(crate) use self::writer::Node;
use crate::Allowance;

const TREE: &str = "tree";
const STAGING: &str = "staging";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct LayerId(blake3::Hash);

impl fmt::Display for LayerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for LayerId {
    type Err = blake3::HexError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(Self)
    }
}

impl TryFrom<String> for LayerId {
    type Error = blake3::HexError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<LayerId> for String {
    fn from(id: LayerId) -> Self {
        id.to_string()
    }
}

/// Serializes as its ID.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layer {
    id: LayerId,
    dir: PathBuf,
}

impl Serialize for Layer {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.id.serialize(serializer)
    }
}

impl Layer {
    /// All that makes it up, in its folder.
    pub const FILES: [&str; 2] = [TREE, Notes::FILE];

    pub fn id(&self) -> LayerId {
        self.id
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The size of all its files together.
    pub fn bytes(&self) -> u64 {
        self.notes().bytes
    }

    pub fn tree(&self) -> PathBuf {
        self.dir.join(TREE)
    }

    /// The paths for a [`Shield`](hearth_protocol::guest::Shield).
    pub fn fragile(&self) -> Vec<String> {
        self.notes().fragile
    }

    pub(crate) fn is_empty(&self) -> io::Result<bool> {
        Ok(fs::read_dir(self.tree())?.next().is_none())
    }

    pub(crate) fn notes(&self) -> Notes {
        let bytes = fs::read(self.dir.join(Notes::FILE)).unwrap_or_default();
        serde_json::from_slice(&bytes).unwrap_or_default()
    }
}

#[derive(Clone, Debug)]
pub struct LayerStore {
    dir: PathBuf,
    pub(crate) allowance: Arc<Allowance>,
}

impl LayerStore {
    pub fn at(dir: PathBuf) -> Self {
        Self { dir, allowance: Arc::new(Allowance::unlimited()) }
    }

    /// The same store, for one build.
    pub fn within(self, allowance: Arc<Allowance>) -> Self {
        Self { allowance, ..self }
    }

    pub fn find(&self, id: LayerId) -> Option<Layer> {
        Some(self.layer(id)).filter(|layer| layer.dir.exists())
    }

    /// Makes a layer of a tar archive in overlayfs's form, which may be hostile.
    pub fn unpack(&self, archive: impl Read) -> Result<Layer> {
        self.unpack_as(Dialect::Overlay, archive)
    }

    pub(crate) fn unpack_as(&self, dialect: Dialect, mut archive: impl Read) -> Result<Layer> {
        let mut draft = Draft::new(self, &[])?;
        Unpacking { dialect, into: Path::new(""), owner: None }.unpack(&mut archive, &mut draft)?;
        // A failed sender or a wrong digest shows at the very end, after all that looks whole.
        io::copy(&mut self.allowance.watch(archive), &mut io::sink())?;
        draft.commit()
    }

    /// A folder to put the [`Layer::FILES`] of another host's layer in.
    pub fn staging(&self) -> io::Result<TempDir> {
        TempDir::new_in(self.subdir(STAGING)?)
    }

    /// Names what is in `staging`, which must be synced, so that it is whole after a power cut.
    pub fn admit(&self, id: LayerId, staging: TempDir) -> io::Result<Layer> {
        let layer = self.layer(id);
        match fs::rename(staging.path(), &layer.dir) {
            // Another build has just made the same one.
            Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => {}
            renamed => renamed?,
        }
        fs::File::open(&self.dir)?.sync_all().map(|()| layer)
    }

    /// Removes the half-written layers of a process that died.
    pub fn sweep(&self) -> io::Result<()> {
        fs::remove_dir_all(self.subdir(STAGING)?)
    }

    /// It has no name, and is on the store's own disk.
    pub fn scratch_file(&self) -> io::Result<std::fs::File> {
        tempfile::tempfile_in(self.subdir(STAGING)?)
    }

    fn layer(&self, id: LayerId) -> Layer {
        Layer { id, dir: self.dir.join(id.to_string()) }
    }

    /// Layers hold setuid programs, so no other user of the host may get in.
    fn subdir(&self, name: &str) -> io::Result<PathBuf> {
        let dir = self.dir.join(name);
        std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&dir)?;
        Ok(dir)
    }
}
