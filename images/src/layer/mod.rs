//! Layers: immutable trees in overlayfs's form, named by a hash of their content.
//!
//! ```text
//! <store>/<id>/tree/    the files; engines may keep what they derive from them beside it
//! <store>/<id>/bytes    their total size
//! <store>/steps/<key>   the ID of the layer that a build step gave
//! ```

mod stack;
mod unpack;
mod writer;

use std::fmt;
use std::io::{self, Read};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::Result;
use fs_err as fs;
use serde::{Deserialize, Serialize};

pub(crate) use self::stack::Stack;
pub(crate) use self::writer::{Attributes, LayerWriter, MAX_BYTES, MAX_ENTRIES, Node, Times};

const TREE: &str = "tree";
const BYTES: &str = "bytes";
const STEPS: &str = "steps";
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

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layer {
    id: LayerId,
    dir: PathBuf,
}

impl Layer {
    pub fn id(&self) -> LayerId {
        self.id
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The size of all its files together.
    pub fn bytes(&self) -> u64 {
        fs::read_to_string(self.dir.join(BYTES))
            .ok()
            .and_then(|it| it.parse().ok())
            .unwrap_or_default()
    }

    pub fn tree(&self) -> PathBuf {
        self.dir.join(TREE)
    }
}

#[derive(Clone, Debug)]
pub struct LayerStore {
    dir: PathBuf,
}

impl LayerStore {
    pub fn at(dir: PathBuf) -> Self {
        Self { dir }
    }

    pub fn find(&self, id: LayerId) -> Option<Layer> {
        Some(self.layer(id)).filter(|layer| layer.dir.exists())
    }

    /// Makes a layer of a tar archive, which may be hostile.
    pub fn unpack(&self, archive: impl Read) -> Result<Layer> {
        let mut writer = LayerWriter::new(self, Times::Count)?;
        unpack::unpack(archive, &mut writer)?;
        writer.commit()
    }

    /// Removes the half-written layers of a process that died.
    pub fn sweep(&self) -> io::Result<()> {
        fs::remove_dir_all(self.subdir(STAGING)?)
    }

    pub(crate) fn recall(&self, step: blake3::Hash) -> Option<Layer> {
        let id = fs::read_to_string(self.dir.join(STEPS).join(step.to_string())).ok()?;
        self.find(id.parse().ok()?)
    }

    pub(crate) fn remember(&self, step: blake3::Hash, layer: &Layer) -> io::Result<()> {
        fs::write(self.subdir(STEPS)?.join(step.to_string()), layer.id.to_string())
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
