//! The user namespace of a sandbox. Its root is its slot's user on the host, and the IDs that an
//! image may have stand for themselves, so that it can read all of that image's files.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use rustix::thread::UnshareFlags;
use serde::Serialize;

use crate::network::Slot;

/// For users and groups alike.
#[derive(Serialize)]
pub(super) struct Users([Range; 3]);

#[derive(Serialize)]
struct Range {
    #[serde(rename = "containerID")]
    inside: u32,
    #[serde(rename = "hostID")]
    outside: u32,
    size: u32,
}

impl Users {
    pub(super) fn rooted_at(uid: u32) -> Self {
        let same = |from, to| Range { inside: from, outside: from, size: to - from };
        let root = Range { inside: 0, outside: uid, size: 1 };
        Self([root, same(1, Slot::UIDS.start), same(Slot::UIDS.end, u32::MAX)])
    }

    /// One with these IDs and no process. Blocks.
    pub(super) fn namespace(&self) -> Result<File> {
        // Only a process of one thread can make it.
        let mut cat = Command::new("cat");
        // SAFETY: the closure makes one system call, which leaves the descriptor table alone.
        unsafe { cat.pre_exec(|| Ok(rustix::thread::unshare_unsafe(UnshareFlags::NEWUSER)?)) };
        let mut cat = cat.stdin(Stdio::piped()).spawn().context("making a user namespace")?;
        let path = |name| format!("/proc/{}/{name}", cat.id());
        let lines =
            self.0.each_ref().map(|it| format!("{} {} {}\n", it.inside, it.outside, it.size));
        let namespace = ["uid_map", "gid_map"]
            .into_iter()
            .try_for_each(|map| fs_err::write(path(map), lines.concat()))
            .and_then(|()| File::open(path("ns/user")));
        cat.wait()?;
        Ok(namespace?)
    }
}
