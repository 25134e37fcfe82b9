//! File operations that hold through a power cut once they return. All of them block.

use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::path::Path;

use anyhow::{Context, Result};
use fs_err as fs;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Replaces the file whole, or not at all. Only its owner can read it.
pub fn write(path: &Path, content: &[u8]) -> Result<()> {
    let dir = parent(path);
    let mut draft = tempfile::NamedTempFile::new_in(dir)?;
    draft.write_all(content)?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    Ok(sync(dir)?)
}

pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    write(path, &serde_json::to_vec_pretty(value)?)
}

/// Whole or not at all too, but it outlasts only the server's death, and not a power cut.
pub(crate) fn jot_json(path: &Path, value: &impl Serialize) -> Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(parent(path))?;
    draft.write_all(&serde_json::to_vec(value)?)?;
    Ok(draft.persist(path).map(drop)?)
}

/// `None` if there is no such file.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => serde_json::from_slice(&read?).with_context(|| format!("{path:?} is damaged")),
    }
}

pub(crate) fn remove(path: &Path) -> io::Result<()> {
    fs::remove_file(path)?;
    sync(parent(path))
}

/// It is the new name that is synced.
pub(crate) fn rename(from: &Path, to: &Path) -> io::Result<()> {
    fs::rename(from, to)?;
    sync(parent(to))
}

/// Removes a folder, if it is there. Not synced: every start sweeps up what is left of one.
pub(crate) fn clear(dir: &Path) -> io::Result<()> {
    if dir.exists() { fs::remove_dir_all(dir) } else { Ok(()) }
}

/// Sets the disk to work on the files in a folder, and returns without waiting for it.
pub(crate) fn begin_sync(dir: &Path) -> io::Result<()> {
    for entry in fs::read_dir(dir)? {
        let file = fs::File::open(entry?.path())?;
        // SAFETY: the call touches no memory. If it fails, so will the sync that follows.
        unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
    }
    Ok(())
}

/// Syncs the files in a folder, the folder, and its entry in its parent.
pub(crate) fn sync_dir(dir: &Path) -> io::Result<()> {
    for entry in fs::read_dir(dir)? {
        sync(&entry?.path())?;
    }
    sync(dir)?;
    sync(parent(dir))
}

pub(crate) fn sync(path: &Path) -> io::Result<()> {
    fs::File::open(path)?.sync_all()
}

fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}
