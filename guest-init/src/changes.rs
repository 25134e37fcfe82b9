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
use hearth_protocol::guest::{MAX_FRAME, MOUNTS_DIR, OPAQUE_XATTR};
use rustix::buffer::spare_capacity;
use tar::{Builder, EntryType, Header, HeaderMode};
use walkdir::WalkDir;

/// The kernel's limit on one attribute's value, and on the list of their names.
const XATTR_LIMIT: usize = 64 << 10;
const PAX_XATTR_PREFIX: &str = "SCHILY.xattr.";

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
    /// The changes to the `mount` of that name, or to the image if there is no name.
    pub(crate) fn archive(self, mount: &str, out: impl Write) -> Result<()> {
        let mut archive = Builder::new(BufWriter::with_capacity(MAX_FRAME as usize, out));
        let mut first_links = HashMap::new();
        let mount_dir = Path::new(".").join(MOUNTS_DIR).join(mount);
        let is_wanted = |path: &Path| match mount {
            "" => path != "./dev",
            _ => path.starts_with(&mount_dir) || mount_dir.starts_with(path),
        };
        let entries = WalkDir::new(".").min_depth(1).sort_by_file_name().into_iter();
        for entry in entries.filter_entry(|entry| is_wanted(entry.path())) {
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
    if kind.is_socket() {
        // It died with its process.
        return Ok(());
    }
    let mut header = Header::new_gnu();
    header.set_metadata_in_mode(&metadata, HeaderMode::Complete);
    header.set_size(0);
    header.set_device_major(rustix::fs::major(metadata.rdev()))?;
    header.set_device_minor(rustix::fs::minor(metadata.rdev()))?;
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
    let mut records = xattrs(path, kind.is_dir());
    let mtime = format!("{}.{:09}", metadata.mtime().max(0), metadata.mtime_nsec());
    records.push(("mtime".into(), mtime.into()));
    archive.append_pax_extensions(records.iter().map(|(key, value)| (&**key, &**value)))?;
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
