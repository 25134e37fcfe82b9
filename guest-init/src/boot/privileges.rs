//! How much of its own kernel an app gets to see and change. gVisor shows nothing of the kind.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use hearth_protocol::guest::Capabilities;
use rustix::mount::{
    MountFlags, UnmountFlags, mount_bind, mount_bind_recursive, mount_remount, unmount,
};

use super::{Kernel, mount};

/// Docker's lists, as far as this kernel has the files.
const READ_ONLY: [&str; 5] =
    ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"];
const MASKED: [&str; 3] = ["/proc/kcore", "/proc/keys", "/proc/timer_list"];

impl Kernel {
    pub(crate) fn expose(&self, capabilities: Capabilities) -> Result<()> {
        match capabilities {
            Capabilities::Usual => restrict().context("restricting /proc"),
            Capabilities::All => open_up().context("mounting the app's cgroup"),
        }
    }
}

fn restrict() -> Result<()> {
    let exists = |path: &&str| Path::new(path).exists();
    for path in READ_ONLY.into_iter().filter(exists) {
        mount_bind_recursive(path, path)?;
        mount_remount(path, MountFlags::BIND | MountFlags::RDONLY, "")?;
    }
    MASKED.into_iter().filter(exists).try_for_each(|path| Ok(mount_bind("/dev/null", path)?))
}

/// The app's own cgroup becomes the root of all that it sees, so none of it escapes the freezer.
fn open_up() -> Result<()> {
    mount_remount("/sys", MountFlags::BIND, "")?;
    let all = Path::new("/dev/.cgroups");
    mount("cgroup2", "cgroup2", all, MountFlags::empty(), "")?;
    fs::write(all.join("cgroup.subtree_control"), "+cpu +io +memory +pids")?;
    mount_bind(all.join("app"), "/sys/fs/cgroup")?;
    unmount(all, UnmountFlags::DETACH)?;
    Ok(fs::remove_dir(all)?)
}
