//! Exports the overlay's upper folder as a tar archive: the layer that a `RUN` step made.
//!
//! Whiteouts stay character devices 0:0, and opaque folders keep their attribute.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hearth_protocol::guest::{MAX_FRAME, OPAQUE_XATTR, PAX_XATTR_PREFIX};
use rustix::buffer::spare_capacity;
use tar::{Builder, EntryType, Header, HeaderMode};
use walkdir::WalkDir;

/// The kernel's limit on one attribute's value, and on the list of their names.
const XATTR_LIMIT: usize = 64 << 10;

pub(crate) struct Changes {
    /// No path leads here from inside the image.
    upper: File,
}

impl Changes {
    pub(crate) fn new(upper: File) -> Self {
        Self { upper }
    }

    /// Makes the upper folder this process's working directory.
    pub(crate) fn enter(&self) -> io::Result<Entered> {
        rustix::process::fchdir(&self.upper)?;
        Ok(Entered(()))
    }
}

/// Proof that the working directory is the upper folder.
pub(crate) struct Entered(());

impl Entered {
    pub(crate) fn archive(self, out: impl Write) -> Result<()> {
        let mut archive = Builder::new(BufWriter::with_capacity(MAX_FRAME as usize, out));
        let mut first_links = HashMap::new();
        for entry in WalkDir::new(".").min_depth(1).sort_by_file_name() {
            let entry = entry?;
            let path = entry.path().strip_prefix(".")?;
            append(&mut archive, path, &mut first_links)
                .with_context(|| format!("archiving /{}", path.display()))?;
        }
        Ok(archive.into_inner()?.flush()?)
    }
}

fn append(
    archive: &mut Builder<impl Write>,
    path: &Path,
    first_links: &mut HashMap<u64, PathBuf>,
) -> io::Result<()> {
    let metadata = fs::symlink_metadata(path)?;
    let kind = metadata.file_type();
    let is_whiteout = kind.is_char_device() && metadata.rdev() == 0;
    if !(kind.is_file() || kind.is_dir() || kind.is_symlink() || kind.is_fifo() || is_whiteout) {
        // A socket dies with its process, and a layer may hold no device.
        return Ok(());
    }
    let mut header = Header::new_gnu();
    header.set_metadata_in_mode(&metadata, HeaderMode::Complete);
    header.set_size(0);
    if kind.is_symlink() {
        return archive.append_link(&mut header, path, fs::read_link(path)?);
    }
    if kind.is_file() && metadata.nlink() > 1 {
        match first_links.entry(metadata.ino()) {
            Entry::Occupied(first) => {
                header.set_entry_type(EntryType::Link);
                return archive.append_link(&mut header, path, first.get());
            }
            Entry::Vacant(first) => drop(first.insert(path.to_owned())),
        }
    }
    let xattrs = xattrs(path, kind.is_dir());
    archive.append_pax_extensions(xattrs.iter().map(|(key, value)| (&**key, &**value)))?;
    if !kind.is_file() {
        return archive.append_data(&mut header, path, io::empty());
    }
    header.set_size(metadata.len());
    archive.append_data(&mut header, path, File::open(path)?)
}

/// The attributes of a file that can be read, as PAX records.
fn xattrs(path: &Path, is_dir: bool) -> Vec<(String, Vec<u8>)> {
    let mut list = Vec::with_capacity(XATTR_LIMIT);
    let _ = rustix::fs::llistxattr(path, spare_capacity(&mut list));
    let list = String::from_utf8_lossy(&list);
    let names = list.split_terminator('\0').filter(|name| !name.starts_with("trusted."));
    names
        .chain(is_dir.then_some(OPAQUE_XATTR))
        .filter_map(|name| {
            let mut value = Vec::with_capacity(XATTR_LIMIT);
            rustix::fs::lgetxattr(path, name, spare_capacity(&mut value)).ok()?;
            Some((format!("{PAX_XATTR_PREFIX}{name}"), value))
        })
        .collect()
}
