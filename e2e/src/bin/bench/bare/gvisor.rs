//! `runsc restore`.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use hearth_e2e::sh;
use hearth_vmm_agent::Runtime;
use rustix::process::Pid;
use serde_json::json;

use super::{Engine, GUEST, GUEST_MAC, Guest, HOST, How, first_byte};
use crate::apps::Contents;

const SAVED: &str = "saved";

pub(super) struct Gvisor {
    runsc: PathBuf,
    command: Vec<String>,
    base: PathBuf,
    snapshot: PathBuf,
}

impl Gvisor {
    pub(super) fn new(runtime: &Runtime, contents: Contents, snapshot: PathBuf) -> Result<Self> {
        let (base, layer) =
            (runtime.bases().layer(contents.base)?.tree(), snapshot.join("layer/app"));
        fs_err::create_dir_all(&layer)?;
        for (file, name) in contents.files {
            fs_err::copy(file, layer.join(name))?;
        }
        Ok(Self { runsc: runtime.runsc(), command: contents.command, base, snapshot })
    }

    fn sandbox(&self, seat: &Path) -> Sandbox {
        Sandbox { runsc: self.runsc.clone(), seat: seat.to_owned() }
    }
}

impl Engine for Gvisor {
    /// Debian's `runsc` starts only while it cannot see the network's settings.
    fn wire(&self, seat: &Path) -> Result<()> {
        let Self { base, snapshot, .. } = self;
        sh(&format!(
            "cd {seat:?}; mkdir root upper work writes; touch netns
            mount -t overlay overlay -o lowerdir={snapshot:?}/layer:{base:?},upperdir=upper,workdir=work root
            unshare --net=netns ip link set lo up
            ip link add bare type veth peer eth0 address {GUEST_MAC} netns ./netns
            ip address add {HOST}/30 dev bare; ip link set bare up
            ip neighbour add {GUEST} lladdr {GUEST_MAC} dev bare
            nsenter --net=netns ip link set eth0 up
            mount -t tmpfs tmpfs /proc/sys/net"
        ))?;
        let namespaces = json!([
            { "type": "pid" }, { "type": "mount" }, { "type": "network", "path": seat.join("netns") },
        ]);
        let config = json!({
            "ociVersion": "1.0.0",
            "root": { "path": "root" },
            "process": { "args": self.command, "cwd": "/app", "user": { "uid": 0, "gid": 0 } },
            "linux": { "namespaces": namespaces },
        });
        Ok(fs_err::write(seat.join("config.json"), config.to_string())?)
    }

    /// Each sandbox takes the address off its link.
    fn get_ready(&self, seat: &Path) -> Result<()> {
        sh(&format!(
            "cd {seat:?}; nsenter --net=netns ip address replace {GUEST}/30 dev eth0; rm -rf {SAVED}; mkdir {SAVED}"
        ))
    }

    fn build(&self, seat: &Path) -> Result<Duration> {
        let (sandbox, checkpoint) = (self.sandbox(seat), self.snapshot.join("checkpoint"));
        sh(&format!("rm -rf {checkpoint:?}; mkdir {checkpoint:?}"))?;
        let started = Instant::now();
        sandbox.run(&["run", "--detach"])?;
        first_byte(How::Alone, || true)?;
        sandbox.run(&["checkpoint", "--compression=none", &image_path(&checkpoint)])?;
        Ok(started.elapsed())
    }

    fn restore(&self, seat: &Path, how: How) -> Result<Box<dyn Guest>> {
        let (sandbox, image) = (self.sandbox(seat), image_path(&self.snapshot.join("checkpoint")));
        let mut restore =
            sandbox.command(&["restore", "--detach", "--pid-file=pid", &image]).spawn()?;
        first_byte(how, || restore.try_wait().is_ok_and(|status| status.is_some()))?;
        Ok(Box::new(Restored { sandbox, restore }))
    }

    /// A later checkpoint is like the first.
    fn wake(&self, seat: &Path) -> Result<Box<dyn Guest>> {
        self.restore(seat, How::Alone)
    }

    fn root(&self) -> Option<&Path> {
        Some(&self.base)
    }
}

/// Dropping it ends the guest.
struct Sandbox {
    runsc: PathBuf,
    seat: PathBuf,
}

impl Sandbox {
    fn command(&self, action: &[&str]) -> Command {
        let mut runsc = Command::new(&self.runsc);
        runsc.args(["--platform=systrap", "--net-disconnect-ok", "--ignore-cgroups"]);
        runsc.arg(format!("--root={}/state", self.seat.display()));
        runsc.arg(format!("--overlay2=root:dir={}/writes", self.seat.display()));
        // Names are the host's, so each seat has its own.
        let name = self.seat.file_name().unwrap_or_default().to_string_lossy().replace('.', "");
        runsc.args(action).arg(name).current_dir(&self.seat);
        runsc.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        runsc
    }

    fn run(&self, action: &[&str]) -> Result<()> {
        ensure!(self.command(action).status()?.success(), "runsc {action:?} failed");
        Ok(())
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        let _ = self.run(&["delete", "--force"]);
    }
}

struct Restored {
    sandbox: Sandbox,
    /// It may end after the app has answered.
    restore: std::process::Child,
}

impl Guest for Restored {
    fn fork(&mut self) -> Result<()> {
        self.suspend().map(drop)
    }

    fn suspend(&mut self) -> Result<PathBuf> {
        let dir = self.sandbox.seat.join(SAVED);
        self.sandbox.run(&[
            "checkpoint",
            "--compression=none",
            "--leave-running",
            &image_path(&dir),
        ])?;
        Ok(dir)
    }

    fn exec_true(&self) -> Result<()> {
        ensure!(
            self.sandbox.command(&["exec"]).arg("/bin/true").status()?.success(),
            "runsc exec failed"
        );
        Ok(())
    }

    fn pid(&mut self) -> Result<Pid> {
        self.restore.wait()?;
        let pid = fs_err::read_to_string(self.sandbox.seat.join("pid"))?;
        Pid::from_raw(pid.parse()?).context("the sandbox has no process")
    }
}

impl Drop for Restored {
    fn drop(&mut self) {
        let _ = self.restore.wait();
    }
}

fn image_path(dir: &Path) -> String {
    format!("--image-path={}", dir.display())
}
