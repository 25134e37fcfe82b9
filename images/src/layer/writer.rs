//! The one way that files get into a layer.
//!
//! Every operation starts from a folder opened beneath the layer's root without following links,
//! so no name or link that a build supplies can lead anywhere else on the host.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, ResolveFlags, Uid, XattrFlags};
use rustix::io::Errno;
use tempfile::TempDir;

use super::{BYTES, Layer, LayerId, LayerStore, STAGING, TREE};

pub(crate) const MAX_BYTES: u64 = 32 << 30;
pub(crate) const MAX_ENTRIES: usize = 1_000_000;

pub(crate) enum Node<'a> {
    Dir,
    File(&'a mut dyn Read),
    Symlink(PathBuf),
    /// Another name for a file that is in this layer already.
    HardLink(PathBuf),
    Fifo,
    /// Hides the path in the layers below.
    Whiteout,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Attributes {
    pub(crate) mode: u32,
    pub(crate) uid: u32,
    pub(crate) gid: u32,
    pub(crate) mtime: i64,
    pub(crate) xattrs: Vec<(String, Vec<u8>)>,
}

/// Whether modification times are part of a layer's identity.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Times {
    Count,
    /// For `COPY`, as in Docker: a fresh checkout must not redo every later step.
    DoNotCount,
}

pub(crate) struct LayerWriter<'a> {
    store: &'a LayerStore,
    staging: TempDir,
    root: OwnedFd,
    times: Times,
    hash: blake3::Hasher,
    entries: usize,
    bytes: u64,
    /// Adding to a folder changes its time, so these are set last.
    dir_times: Vec<(PathBuf, i64)>,
}

impl<'a> LayerWriter<'a> {
    pub(crate) fn new(store: &'a LayerStore, times: Times) -> Result<Self> {
        let staging = TempDir::new_in(store.subdir(STAGING)?)?;
        let tree = staging.path().join(TREE);
        fs_err::create_dir(&tree)?;
        let root = OwnedFd::from(File::open(tree)?);
        fs::fchmod(&root, Mode::from(0o755))?;
        let hash = blake3::Hasher::new();
        Ok(Self { store, staging, root, times, hash, entries: 0, bytes: 0, dir_times: Vec::new() })
    }

    /// The parent of `path` must have been added. A later entry replaces an earlier one.
    pub(crate) fn add(&mut self, path: &Path, node: Node, attributes: &Attributes) -> Result<()> {
        self.entries += 1;
        ensure!(self.entries <= MAX_ENTRIES, "a layer may hold {MAX_ENTRIES} files at most");
        self.write(path, node, attributes).with_context(|| format!("writing {path:?}"))
    }

    pub(crate) fn commit(self) -> Result<Layer> {
        let id = LayerId(self.hash.finalize());
        if let Some(existing) = self.store.find(id) {
            return Ok(existing);
        }
        for (path, mtime) in &self.dir_times {
            let (parent, name) = self.open_parent(path)?;
            set_time(&parent, name, *mtime)?;
        }
        fs_err::write(self.staging.path().join(BYTES), self.bytes.to_string())?;
        // A layer that has its name must be whole, also after a power cut.
        fs::syncfs(&self.root)?;
        let layer = self.store.layer(id);
        match fs_err::rename(self.staging.path(), &layer.dir) {
            // Another build has just made the same one.
            Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => {}
            renamed => renamed?,
        }
        File::open(&self.store.dir)?.sync_all()?;
        Ok(layer)
    }

    fn write(&mut self, path: &Path, node: Node, attributes: &Attributes) -> Result<()> {
        let (parent, name) = self.open_parent(path)?;
        let is_dir = match fs::unlinkat(&parent, name, AtFlags::empty()) {
            Err(Errno::ISDIR) if matches!(node, Node::Dir) => true,
            Err(Errno::ISDIR) => bail!("a folder is in the way"),
            Ok(()) | Err(Errno::NOENT) => false,
            Err(error) => return Err(error.into()),
        };
        let private = Mode::from(0o700);
        let (mut handle, mut has_mode) = (None, true);
        let (kind, content) = match node {
            Node::Dir => {
                if !is_dir {
                    fs::mkdirat(&parent, name, private)?;
                }
                self.dir_times.push((path.to_owned(), attributes.mtime));
                handle = Some(self.open_dir(path)?);
                ("dir", Vec::new())
            }
            Node::File(content) => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let mut file = File::from(fs::openat(&parent, name, flags, private)?);
                let hash = self.copy(content, &mut file)?;
                handle = Some(file.into());
                ("file", hash.as_bytes().to_vec())
            }
            Node::Symlink(target) => {
                fs::symlinkat(&target, &parent, name)?;
                has_mode = false;
                ("symlink", target.into_os_string().into_encoded_bytes())
            }
            Node::HardLink(first) => {
                let (first_parent, first_name) = self.open_parent(&first)?;
                fs::linkat(first_parent, first_name, &parent, name, AtFlags::empty())?;
                // It shares all attributes with the first, which may even be a symbolic link.
                self.count(path, "link", first.as_os_str().as_bytes(), attributes);
                return Ok(());
            }
            Node::Fifo => {
                fs::mknodat(&parent, name, FileType::Fifo, private, 0)?;
                ("fifo", Vec::new())
            }
            Node::Whiteout => {
                fs::mknodat(&parent, name, FileType::CharacterDevice, private, 0)?;
                ("whiteout", Vec::new())
            }
        };
        self.count(path, kind, &content, attributes);

        // In this order, because a change of owner clears setuid bits and file capabilities.
        ensure!(attributes.uid.max(attributes.gid) < u32::MAX, "its owner is out of range");
        let (uid, gid) = (Uid::from_raw(attributes.uid), Gid::from_raw(attributes.gid));
        fs::chownat(&parent, name, Some(uid), Some(gid), AtFlags::SYMLINK_NOFOLLOW)?;
        if has_mode {
            fs::chmodat(&parent, name, Mode::from(attributes.mode & 0o7777), AtFlags::empty())?;
        }
        if let Some(handle) = handle {
            for (key, value) in &attributes.xattrs {
                fs::fsetxattr(&handle, key, value, XattrFlags::empty())
                    .with_context(|| format!("setting the attribute {key:?}"))?;
            }
        }
        set_time(&parent, name, attributes.mtime)
    }

    fn copy(&mut self, from: &mut dyn Read, to: &mut File) -> Result<blake3::Hash> {
        let mut hash = blake3::Hasher::new();
        let mut chunk = [0; 64 << 10];
        loop {
            let length = from.read(&mut chunk)?;
            if length == 0 {
                return Ok(hash.finalize());
            }
            self.bytes += length as u64;
            ensure!(self.bytes <= MAX_BYTES, "a layer may hold {} GiB at most", MAX_BYTES >> 30);
            hash.update(&chunk[..length]);
            to.write_all(&chunk[..length])?;
        }
    }

    /// Adds an entry to the layer's identity.
    fn count(&mut self, path: &Path, kind: &str, content: &[u8], attributes: &Attributes) {
        let Attributes { mode, uid, gid, mtime, xattrs } = attributes;
        let mtime = (self.times == Times::Count).then_some(mtime);
        let entry = (path.as_os_str().as_bytes(), kind, content, mode, uid, gid, mtime, xattrs);
        self.hash.update(&serde_json::to_vec(&entry).expect("an entry is plain data"));
    }

    fn open_parent<'p>(&self, path: &'p Path) -> Result<(OwnedFd, &'p OsStr)> {
        let plain = path.components().all(|it| matches!(it, Component::Normal(_)));
        let parts = path.parent().zip(path.file_name()).filter(|_| plain);
        let (parent, name) = parts.context("the path leaves the layer")?;
        Ok((self.open_dir(parent).context("its parent is not a folder of the layer")?, name))
    }

    fn open_dir(&self, path: &Path) -> rustix::io::Result<OwnedFd> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let within = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
        fs::openat2(&self.root, Path::new(".").join(path), flags, Mode::empty(), within)
    }
}

fn set_time(parent: &OwnedFd, name: &OsStr, seconds: i64) -> Result<()> {
    let time = fs::Timespec { tv_sec: seconds, tv_nsec: 0 };
    let times = fs::Timestamps { last_access: time, last_modification: time };
    Ok(fs::utimensat(parent, name, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}
