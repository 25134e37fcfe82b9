//! Reads a tar archive in overlayfs's form into a layer.

use std::cell::Cell;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hearth_protocol::guest::{OPAQUE_XATTR, PAX_XATTR_PREFIX};
use tar::{Archive, Entry, EntryType};

use super::{Attributes, LayerWriter, Node};

/// `tar` holds an entry's long name and attributes in memory, however long they claim to be.
const MAX_HEADER_BYTES: u64 = 1 << 20;

pub(super) fn unpack(archive: impl Read, writer: &mut LayerWriter) -> Result<()> {
    let allowance = Cell::new(MAX_HEADER_BYTES);
    let mut archive = Archive::new(Rationed { inner: archive, allowance: &allowance });
    for entry in archive.entries()? {
        let mut entry = entry?;
        allowance.set(entry.size().saturating_add(MAX_HEADER_BYTES));
        add(&mut entry, writer)?;
        allowance.set(MAX_HEADER_BYTES);
    }
    // A sender that fails says so at the very end, and an archive cut short can look whole.
    io::copy(&mut archive.into_inner(), &mut io::sink())?;
    Ok(())
}

fn add(entry: &mut Entry<impl Read>, writer: &mut LayerWriter) -> Result<()> {
    let path = relative(&entry.path()?);
    let attributes = attributes(entry)?;
    let header = entry.header();
    let link = || anyhow::Ok(entry.link_name()?.context("a link has no target")?.into_owned());
    let node = match header.entry_type() {
        _ if path.as_os_str().is_empty() => return Ok(()),
        EntryType::Directory => Node::Dir,
        EntryType::Symlink => Node::Symlink(link()?),
        EntryType::Link => Node::HardLink(relative(&link()?)),
        EntryType::Fifo => Node::Fifo,
        EntryType::Char if (header.device_major()?, header.device_minor()?) == WHITEOUT => {
            Node::Whiteout
        }
        EntryType::Regular => Node::File(entry),
        // Devices never reach the host. Each guest gets its own `/dev`.
        _ => return Ok(()),
    };
    writer.add(&path, node, &attributes)
}

const WHITEOUT: (Option<u32>, Option<u32>) = (Some(0), Some(0));

fn relative(path: &Path) -> PathBuf {
    path.strip_prefix(".").unwrap_or(path).to_owned()
}

fn attributes(entry: &mut Entry<impl Read>) -> Result<Attributes> {
    let mut xattrs = Vec::new();
    for record in entry.pax_extensions()?.into_iter().flatten().flatten() {
        let name = record.key().ok().and_then(|key| key.strip_prefix(PAX_XATTR_PREFIX));
        if let Some(name) = name.filter(|name| is_harmless(name)) {
            xattrs.push((name.to_owned(), record.value_bytes().to_vec()));
        }
    }
    let header = entry.header();
    Ok(Attributes {
        mode: header.mode()? & 0o7777,
        uid: header.uid()?.try_into()?,
        gid: header.gid()?.try_into()?,
        mtime: header.mtime()? as i64,
        xattrs,
    })
}

/// The other attributes of overlayfs would let one layer point into another.
fn is_harmless(xattr: &str) -> bool {
    [OPAQUE_XATTR, "security.capability"].contains(&xattr)
        || xattr.starts_with("system.posix_acl_")
        || (xattr.starts_with("user.") && !xattr.starts_with("user.overlay."))
}

struct Rationed<'a, R> {
    inner: R,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        let length = self.inner.read(buf)?;
        let left = self.allowance.get().checked_sub(length as u64);
        self.allowance.set(left.ok_or_else(|| io::Error::other("a header exceeds 1 MiB"))?);
        Ok(length)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use tar::{Builder, Header};

    use super::*;
    use crate::LayerStore;

    /// Writes names as given, which `tar` itself would refuse.
    fn archive(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
        let mut archive = Builder::new(Vec::new());
        for &(kind, path, target) in entries {
            let mut header = Header::new_gnu();
            header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
            header.set_link_name_literal(target).unwrap();
            header.set_entry_type(kind);
            header.set_size(0);
            header.set_mode(0o777);
            header.set_uid(rustix::process::getuid().as_raw().into());
            header.set_gid(rustix::process::getgid().as_raw().into());
            header.set_device_major(8).unwrap();
            header.set_device_minor(0).unwrap();
            header.set_cksum();
            archive.append(&header, io::empty()).unwrap();
        }
        archive.into_inner().unwrap()
    }

    #[test]
    fn no_archive_writes_or_links_outside_its_layer() {
        let host = tempfile::tempdir().unwrap();
        let store = LayerStore::at(host.path().join("store"));
        fs::write(host.path().join("secret"), "").unwrap();
        let outside = host.path().to_str().unwrap();
        let (file, link, symlink) = (EntryType::Regular, EntryType::Link, EntryType::Symlink);
        for entries in [
            &[(file, "../../../../planted", "")][..],
            &[(file, &format!("{outside}/planted"), "")],
            &[(symlink, "out", outside), (file, "out/planted", "")],
            &[(link, "stolen", "../../../../secret")],
            &[(symlink, "out", outside), (link, "stolen", "out/secret")],
        ] {
            assert!(store.unpack(&*archive(entries)).is_err(), "{entries:?}");
        }
        assert!(!host.path().join("planted").exists());
        assert_eq!(fs::read_dir(host.path().join("store/staging")).unwrap().count(), 0);
    }

    #[test]
    fn devices_are_left_out_and_equal_archives_share_a_layer() {
        let host = tempfile::tempdir().unwrap();
        let store = LayerStore::at(host.path().to_owned());
        let file = (EntryType::Regular, "./file", "");
        let devices = [file, (EntryType::Block, "disk", ""), (EntryType::Char, "tty", "")];
        let layer = store.unpack(&*archive(&devices)).unwrap();
        assert_eq!(fs::read_dir(layer.tree()).unwrap().count(), 1);
        assert_eq!(store.unpack(&*archive(&[file])).unwrap(), layer);
    }
}
