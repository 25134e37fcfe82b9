//! Mounts that only one helper program sees, and that vanish with it.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::CWD;
use rustix::mount::{self, MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags};
use rustix::thread::UnshareFlags;

use crate::blocking::on_own_thread;

/// Proof that this thread, and what it starts, has mounts of its own.
pub(super) struct PrivateMounts(());

pub(super) async fn with_private_mounts<T: Send + 'static>(
    work: impl FnOnce(PrivateMounts) -> Result<T> + Send + 'static,
) -> Result<T> {
    on_own_thread(move || {
        // SAFETY: only unsharing the descriptor table can break Rust's assumptions.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS | UnshareFlags::FS) }?;
        mount::mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
        work(PrivateMounts(()))
    })
    .await
}

impl PrivateMounts {
    pub(super) fn hide(&self, dir: &str) -> Result<()> {
        mount::mount("tmpfs", dir, "tmpfs", MountFlags::empty(), None)
            .with_context(|| format!("hiding {dir}"))
    }

    pub(super) fn bind(&self, source: &Path, target: &Path) -> Result<()> {
        mount::mount_bind(source, target).with_context(|| format!("binding {source:?}"))
    }

    /// A bind in which a process in the user namespace `users` sees the owners that are on disk.
    pub(super) fn bind_for(&self, users: &File, source: &Path, target: &Path) -> io::Result<()> {
        let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
        let tree = mount::open_tree(CWD, source, flags)?;
        let change = libc::mount_attr {
            attr_set: libc::MOUNT_ATTR_IDMAP,
            attr_clr: 0,
            propagation: 0,
            userns_fd: users.as_raw_fd() as u64,
        };
        let (call, at, size) = (libc::SYS_mount_setattr, libc::AT_EMPTY_PATH, size_of_val(&change));
        // SAFETY: the path and the structure outlive the call, which only reads them.
        if unsafe { libc::syscall(call, tree.as_raw_fd(), c"".as_ptr(), at, &change, size) } != 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(mount::move_mount(tree, "", CWD, target, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
    }

    /// Merges two or more folders, bottom first, read-only.
    pub(super) fn overlay(&self, layers: &[PathBuf], target: &Path) -> Result<()> {
        // The options must fit in a page, and a descriptor's name is short and needs no escapes.
        let open: Vec<_> = layers.iter().rev().map(File::open).collect::<Result<_, _>>()?;
        let names: Vec<_> =
            open.iter().map(|dir| format!("/proc/self/fd/{}", dir.as_raw_fd())).collect();
        let options = CString::new(format!("lowerdir={}", names.join(":")))?;
        let flags = MountFlags::RDONLY | MountFlags::NODEV;
        mount::mount("overlay", target, "overlay", flags, &*options)
            .map_err(io::Error::from)
            .context("merging the layers")
    }
}
