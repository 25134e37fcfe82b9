//! Reads a tar archive, which may be hostile, into a layer.
//!
//! `tar-core` parses it. The `tar` crate cuts PAX records at newlines, which binary attributes hold.

use std::ffi::OsStr;
use std::io::{self, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use hearth_protocol::guest::OPAQUE_XATTR;
use tar_core::parse::{Limits, ParseEvent, ParsedEntry, Parser};
use tar_core::{EntryType, HEADER_SIZE, PaxExtensions};

use super::{Draft, Node};
use crate::tree::Attributes;
use crate::{decompress, paths};

const BUFFER_BYTES: usize = 128 << 10;
/// For an entry's long names and attributes, and the blocks of zeros before it.
const MOST_HEADER_BYTES: usize = 256 << 10;

/// How an archive says that something in the layers below is gone.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Dialect {
    /// By a device 0:0, or a folder's attribute.
    Overlay,
    /// By an empty file whose name begins with `.wh.`.
    Oci,
    /// It cannot.
    Plain,
}

pub(crate) struct Unpacking<'a> {
    pub(crate) dialect: Dialect,
    pub(crate) into: &'a Path,
    /// In place of the archive's own.
    pub(crate) owner: Option<(u32, u32)>,
}

/// Whether a file is a tar archive, compressed or not.
pub(crate) fn is_archive(file: impl Read) -> bool {
    let mut block = [0; HEADER_SIZE];
    decompress(file).and_then(|mut plain| plain.read_exact(&mut block)).is_ok()
        && tar_core::Header::from_bytes(&block).verify_checksum().is_ok()
}

/// The other attributes would let one layer point into another, or mean something to the host.
pub(super) fn may_keep(xattr: &str) -> bool {
    xattr == "security.capability"
        || xattr.starts_with("system.posix_acl_")
        || (xattr.starts_with("user.") && !xattr.starts_with("user.overlay."))
}

impl Unpacking<'_> {
    pub(crate) fn unpack(&self, archive: impl Read, draft: &mut Draft) -> Result<()> {
        let archive = draft.writer.store.allowance.watch(archive);
        let mut archive = BufReader::with_capacity(BUFFER_BYTES, archive);
        let (mut parser, mut head) = (Parser::new(Limits::default()), Vec::new());
        loop {
            match parser.parse(&head).context("reading the archive")? {
                ParseEvent::NeedData { min_bytes } => {
                    ensure!(min_bytes <= MOST_HEADER_BYTES, "a header exceeds 256 KiB");
                    archive
                        .by_ref()
                        .take((min_bytes - head.len()) as u64)
                        .read_to_end(&mut head)?;
                    // Some programs write less of the zeros at the end, or none.
                    if head.len() < min_bytes {
                        ensure!(head.iter().all(|&byte| byte == 0), "the archive is cut short");
                        return Ok(());
                    }
                    continue;
                }
                ParseEvent::Entry { entry, .. } => {
                    let mut rest = archive.by_ref().take(entry.padded_size());
                    self.add(&entry, &mut rest.by_ref().take(entry.size), draft)?;
                    io::copy(&mut rest, &mut io::sink())?;
                }
                ParseEvent::SparseEntry { entry, .. } => {
                    bail!("{:?} is stored sparse, which is not supported", entry.path_lossy())
                }
                ParseEvent::GlobalExtensions { .. } => {}
                ParseEvent::End { .. } => return Ok(()),
            }
            head.clear();
        }
    }

    fn add(&self, entry: &ParsedEntry, content: &mut dyn Read, draft: &mut Draft) -> Result<()> {
        let path = self.place(&entry.path)?;
        let Some(name) = path.file_name().filter(|_| path != self.into) else { return Ok(()) };
        let hidden = name.as_bytes().strip_prefix(b".wh.");
        if let Some(hidden) = hidden.filter(|_| self.dialect == Dialect::Oci) {
            return hide(path.parent().unwrap_or(self.into), hidden, draft);
        }
        let link = || entry.link_target.as_deref().context("a link has no target");
        let is_whiteout = self.dialect == Dialect::Overlay
            && (entry.dev_major, entry.dev_minor) == (Some(0), Some(0));
        let node = match entry.entry_type {
            EntryType::Directory => Node::Dir,
            // The oldest archives have no type for a folder.
            EntryType::Regular if entry.path.ends_with(b"/") => Node::Dir,
            EntryType::Regular | EntryType::Continuous => Node::File(entry.size, content),
            EntryType::Symlink => Node::Symlink(OsStr::from_bytes(link()?).into()),
            EntryType::Link => Node::HardLink(self.place(link()?)?),
            EntryType::Fifo => Node::Fifo,
            EntryType::Char if is_whiteout => Node::Whiteout,
            // Devices never reach the host. Each guest gets its own `/dev`.
            EntryType::Char | EntryType::Block => {
                if !path.starts_with("dev") {
                    draft.writer.notes.omissions.add(format!("the device /{}", path.display()));
                }
                return Ok(());
            }
            other => bail!("{path:?} is of the type {other:?}, which is not supported"),
        };
        let (mut xattrs, mut is_opaque) = (Vec::new(), false);
        for (name, value) in &entry.xattrs {
            match &*String::from_utf8_lossy(name) {
                OPAQUE_XATTR if self.dialect == Dialect::Overlay => is_opaque = **value == *b"y",
                // A label of the machine that made the archive.
                "security.selinux" => {}
                name if may_keep(name) => xattrs.push((name.to_owned(), value.to_vec())),
                name => draft.writer.notes.omissions.add_attribute(name, &path),
            }
        }
        let own = || anyhow::Ok((entry.uid.try_into()?, entry.gid.try_into()?));
        let (uid, gid) = self.owner.map_or_else(own, Ok)?;
        let attributes =
            Attributes { mode: entry.mode & 0o7777, uid, gid, mtime: modified(entry), xattrs };
        draft.add(&path, node, &attributes)?;
        if is_opaque { hide(&path, ALL_BELOW, draft) } else { Ok(()) }
    }

    fn place(&self, name: &[u8]) -> Result<PathBuf> {
        let name = Path::new(OsStr::from_bytes(name));
        paths::check_length(name)?;
        let climbs = name.components().any(|it| it == Component::ParentDir);
        ensure!(!climbs, "{name:?} leads out of the archive");
        Ok(paths::clean(self.into.join(paths::clean(name))))
    }
}

/// With its fraction of a second, since `make` compares files that quick steps wrote.
fn modified(entry: &ParsedEntry) -> Duration {
    let exact = entry.pax.and_then(|records| PaxExtensions::new(records).get("mtime"));
    let fraction = exact.and_then(|it| format!("{:0<9.9}", it.split_once('.')?.1).parse().ok());
    Duration::new(entry.mtime, fraction.unwrap_or_default())
}

/// What follows `.wh.` in the name of the file that makes its folder opaque.
const ALL_BELOW: &[u8] = b".wh..opq";

fn hide(dir: &Path, name: &[u8], draft: &mut Draft) -> Result<()> {
    if name == ALL_BELOW {
        let dir = draft.make_dirs(dir)?;
        return draft.writer.make_opaque(&dir);
    }
    ensure!(!matches!(name, b"" | b"." | b".."), "a whiteout in {dir:?} names no file");
    draft.add(&dir.join(OsStr::from_bytes(name)), Node::Whiteout, &Attributes::default())
}

#[cfg(test)]
mod tests;
