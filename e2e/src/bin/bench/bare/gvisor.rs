//! `runsc restore`.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hearth_e2e::{sh, source};
use hearth_images::Layer;
use hearth_vmm_agent::Runtime;
use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};
use serde_json::json;
use tempfile::TempDir;

use super::{Bare, GUEST, HOST, QUIET, first_byte};
use crate::APP;

const GUEST_MAC: &str = "02:00:00:00:00:02";

pub(crate) struct Gvisor {
    runsc: PathBuf,
    dir: TempDir,
}

impl Gvisor {
    pub(crate) fn prepare(runtime: &Runtime, base: &Layer) -> Result<Self> {
        let mut bare = Self { runsc: runtime.runsc(), dir: TempDir::new()? };
        let (dir, tree, app) = (bare.dir.path(), base.tree(), source(APP));
        sh(&format!(
            "cd {dir:?}; mkdir root upper work writes checkpoint; touch netns; cp -r {app:?} upper/app
            mount -t overlay overlay -o lowerdir={tree:?},upperdir=upper,workdir=work root
            unshare --net=netns ip link set lo up
            ip link add bare type veth peer eth0 address {GUEST_MAC} netns ./netns
            ip address add {HOST}/30 dev bare; ip link set bare up
            ip neighbour add {GUEST} lladdr {GUEST_MAC} dev bare
            nsenter --net=netns ip link set eth0 up"
        ))?;
        let namespaces = json!([
            { "type": "pid" }, { "type": "mount" }, { "type": "network", "path": dir.join("netns") },
        ]);
        let config = json!({
            "ociVersion": "1.0.0",
            "root": { "path": "root" },
            "process": { "args": ["/usr/bin/python3", "app.py"], "cwd": "/app", "user": { "uid": 0, "gid": 0 } },
            "linux": { "namespaces": namespaces },
        });
        fs_err::write(dir.join("config.json"), config.to_string())?;

        bare.get_ready()?;
        bare.start_and_save()?;
        Ok(bare)
    }

    /// Returns the time from a cold start until the app has answered and is checkpointed.
    pub(crate) fn start_and_save(&self) -> Result<Duration> {
        sh(&format!("rm -f {:?}/checkpoint/*", self.dir.path()))?;
        let _hidden = HiddenSettings::new()?;
        let started = Instant::now();
        self.run(&["run", "--detach"])?;
        first_byte(|| true)?;
        self.run(&["checkpoint", "--compression=none", "--image-path=checkpoint"])?;
        let elapsed = started.elapsed();
        self.run(&["delete", "--force"]).map(|()| elapsed)
    }

    pub(crate) fn restored(&self) -> Result<Running<'_>> {
        let _hidden = HiddenSettings::new()?;
        self.run(&["restore", "--detach", "--image-path=checkpoint"])?;
        first_byte(|| true).map(|()| Running(self))
    }

    fn runsc(&self, action: &[&str]) -> Command {
        let mut runsc = Command::new(&self.runsc);
        runsc.args(["--platform=systrap", "--net-disconnect-ok", "--ignore-cgroups"]);
        runsc.arg(format!("--root={}/state", self.dir.path().display()));
        runsc.arg(format!("--overlay2=root:dir={}/writes", self.dir.path().display()));
        runsc.args(action).arg("bare").current_dir(&self.dir);
        runsc.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        runsc
    }

    fn run(&self, action: &[&str]) -> Result<()> {
        ensure!(self.runsc(action).status()?.success(), "runsc {action:?} failed");
        Ok(())
    }
}

impl Bare for Gvisor {
    /// Each sandbox takes the address off its link.
    fn get_ready(&mut self) -> Result<()> {
        sh(&format!(
            "nsenter --net={:?} ip address replace {GUEST}/30 dev eth0",
            self.dir.path().join("netns")
        ))
    }

    fn restore(&mut self) -> Result<Duration> {
        let _hidden = HiddenSettings::new()?;
        let started = Instant::now();
        let mut restore =
            self.runsc(&["restore", "--detach", "--image-path=checkpoint"]).spawn()?;
        let answered = first_byte(|| restore.try_wait().is_ok_and(|status| status.is_some()));
        let elapsed = started.elapsed();
        restore.wait()?;
        self.run(&["delete", "--force"])?;
        answered.map(|()| elapsed)
    }

    fn snapshot(&mut self) -> Result<Duration> {
        sh(&format!("cd {:?}; rm -rf fork; mkdir fork", self.dir.path()))?;
        let _running = self.restored()?;
        std::thread::sleep(QUIET);
        let (_hidden, started) = (HiddenSettings::new()?, Instant::now());
        self.run(&["checkpoint", "--compression=none", "--leave-running", "--image-path=fork"])?;
        Ok(started.elapsed())
    }
}

/// Dropping it ends the guest.
pub(crate) struct Running<'a>(&'a Gvisor);

impl Running<'_> {
    pub(crate) fn exec_true(&self) -> Result<Duration> {
        let started = Instant::now();
        ensure!(self.0.runsc(&["exec"]).arg("/bin/true").status()?.success(), "runsc exec failed");
        Ok(started.elapsed())
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        let _ = self.0.run(&["delete", "--force"]);
    }
}

impl Drop for Gvisor {
    fn drop(&mut self) {
        for mount in ["root", "netns"] {
            let _ = unmount(self.dir.path().join(mount), UnmountFlags::DETACH);
        }
    }
}

/// Debian's `runsc` starts only while it cannot see the network's settings.
struct HiddenSettings;

impl HiddenSettings {
    const DIR: &str = "/proc/sys/net";

    fn new() -> Result<Self> {
        mount("tmpfs", Self::DIR, "tmpfs", MountFlags::empty(), None)?;
        Ok(Self)
    }
}

impl Drop for HiddenSettings {
    fn drop(&mut self) {
        let _ = unmount(Self::DIR, UnmountFlags::DETACH);
    }
}
