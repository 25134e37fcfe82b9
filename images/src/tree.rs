//! Files to read from, alike whether they are in a zip or in a stack of layers.

use std::ffi::OsString;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use serde::Serialize;
use zip::ZipArchive;

use crate::paths;

pub(crate) type Zip = Arc<Mutex<ZipArchive<BufReader<std::fs::File>>>>;

/// Paths are relative to its root, which is the empty path.
pub(crate) trait Tree {
    /// What is at a path that has no link among its parents.
    fn entry(&self, path: &Path) -> Result<Option<Entry>>;

    /// What is in a folder whose path has no link in it, by name.
    fn children(&self, dir: &Path) -> Result<Vec<(OsString, Entry)>>;

    /// `path` with every link in it followed. The result need not exist.
    fn resolve(&self, path: &Path) -> Result<PathBuf> {
        paths::resolve(path, |at| {
            Ok(match self.entry(at)? {
                Some(Entry { kind: Kind::Symlink(target), .. }) => Some(target),
                _ => None,
            })
        })
    }

    /// Where `path` leads through any links, and what is there.
    fn follow(&self, path: &Path) -> Result<Option<(PathBuf, Entry)>> {
        let path = self.resolve(path)?;
        Ok(self.entry(&path)?.map(|entry| (path, entry)))
    }

    fn is_dir(&self, path: &Path) -> Result<bool> {
        Ok(self.follow(path)?.is_some_and(|(_, entry)| entry.is_dir()))
    }

    fn file(&self, path: &Path) -> Result<Option<Content>> {
        Ok(match self.follow(path)? {
            Some((_, Entry { kind: Kind::File(content), .. })) => Some(content),
            _ => None,
        })
    }
}

#[derive(Clone)]
pub(crate) struct Entry {
    pub(crate) kind: Kind,
    pub(crate) attributes: Attributes,
}

impl Entry {
    pub(crate) fn is_dir(&self) -> bool {
        matches!(self.kind, Kind::Dir)
    }
}

#[derive(Clone)]
pub(crate) enum Kind {
    Dir,
    File(Content),
    Symlink(PathBuf),
    Fifo,
}

/// Serializes without the time: as in Docker, a fresh checkout must not redo any step.
#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Attributes {
    pub(crate) mode: u32,
    pub(crate) uid: u32,
    pub(crate) gid: u32,
    /// Since 1970.
    #[serde(skip)]
    pub(crate) mtime: Duration,
    pub(crate) xattrs: Vec<(String, Vec<u8>)>,
}

impl Attributes {
    /// Owned by root.
    pub(crate) fn plain(mode: u32, mtime: Duration) -> Self {
        Self { mode, mtime, ..Self::default() }
    }

    /// Of something that root makes now.
    pub(crate) fn new(mode: u32) -> Self {
        Self::plain(mode, UNIX_EPOCH.elapsed().unwrap_or_default())
    }
}

#[derive(Clone)]
pub(crate) struct Content {
    pub(crate) size: u64,
    pub(crate) place: Place,
}

#[derive(Clone)]
pub(crate) enum Place {
    /// By the number of its entry.
    Zip(Zip, usize),
    /// `inode` is given if the file has several names.
    Layer {
        on_host: PathBuf,
        inode: Option<(u64, u64)>,
    },
    Memory(Arc<[u8]>),
}

impl Content {
    pub(crate) fn read<T>(&self, reading: impl FnOnce(&mut dyn Read) -> Result<T>) -> Result<T> {
        match &self.place {
            // An entry may hold more than it declares.
            Place::Zip(zip, number) => {
                reading(&mut zip.lock().by_index(*number)?.take(self.size + 1))
            }
            Place::Layer { on_host, .. } => reading(&mut std::fs::File::open(on_host)?),
            Place::Memory(bytes) => reading(&mut &**bytes),
        }
    }

    pub(crate) fn bytes(&self, most_mib: u64) -> Result<Vec<u8>> {
        ensure!(self.size <= most_mib << 20, "it is larger than {most_mib} MiB");
        let mut bytes = Vec::new();
        self.read(|reader| Ok(reader.read_to_end(&mut bytes)?))?;
        Ok(bytes)
    }
}
