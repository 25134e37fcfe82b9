//! Network namespaces, held by descriptor. Enter one only on a thread of your own.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::thread::{LinkNameSpaceType, UnshareFlags};

use crate::blocking::on_own_thread;

pub(super) struct Namespace(File);

impl Namespace {
    /// Makes one and moves this thread into it. Guests have no IPv6, so neither has it.
    pub(super) fn enter_new() -> io::Result<Self> {
        // SAFETY: only unsharing the descriptor table can break Rust's assumptions.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNET) }?;
        match std::fs::write("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1") {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => File::open("/proc/thread-self/ns/net").map(Self),
        }
    }

    pub(super) fn open(path: &Path) -> io::Result<Self> {
        File::open(path).map(Self)
    }

    /// On a thread that has entered it.
    pub(super) async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        let namespace = Arc::clone(self);
        on_own_thread(move || {
            namespace.enter()?;
            work()
        })
        .await
    }

    pub(super) fn enter(&self) -> io::Result<()> {
        let kind = Some(LinkNameSpaceType::Network);
        Ok(rustix::thread::move_into_link_name_space(self.0.as_fd(), kind)?)
    }

    pub(super) fn descriptor(&self) -> RawFd {
        self.0.as_raw_fd()
    }

    /// A name for other programs. A named namespace would be a mount, and each mount on the host
    /// slows the jailer down.
    pub(super) fn path(&self) -> PathBuf {
        format!("/proc/{}/fd/{}", std::process::id(), self.descriptor()).into()
    }
}
