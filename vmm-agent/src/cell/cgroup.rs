//! A group of processes that can be frozen and killed as one, on cgroup v1 or v2.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use fs_err as fs;
use rustix::process::{Pid, Signal};

const MOUNT: &str = "/sys/fs/cgroup";
const POLL: Duration = Duration::from_millis(1);
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
enum Version {
    One,
    Two,
}

pub(crate) struct Cgroup {
    dir: PathBuf,
    version: Version,
}

impl Cgroup {
    pub(crate) fn root() -> Result<Self> {
        let mount = Path::new(MOUNT);
        if mount.join("cgroup.controllers").exists() {
            Ok(Self { dir: mount.into(), version: Version::Two })
        } else if mount.join("freezer/cgroup.procs").exists() {
            Ok(Self { dir: mount.join("freezer"), version: Version::One })
        } else {
            bail!("{MOUNT} holds neither cgroup v2 nor the freezer of cgroup v1")
        }
    }

    pub(super) fn child(&self, name: &str) -> io::Result<Self> {
        let dir = self.dir.join(name);
        fs::create_dir_all(&dir)?;
        Ok(Self { dir, version: self.version })
    }

    pub(super) fn children(&self) -> io::Result<Vec<Self>> {
        let entries = fs::read_dir(&self.dir)?.filter_map(Result::ok).map(|entry| entry.path());
        Ok(entries.filter(|dir| dir.is_dir()).map(|dir| Self { dir, ..*self }).collect())
    }

    /// Makes the command join this group before it starts, so that no child of its escapes.
    pub(super) fn enrol(&self, command: &mut Command) -> io::Result<()> {
        let procs = std::fs::File::options().write(true).open(self.dir.join("cgroup.procs"))?;
        // SAFETY: the closure makes one system call, takes no lock and allocates nothing.
        unsafe { command.pre_exec(move || (&procs).write_all(b"0")) };
        Ok(())
    }

    /// Returns at once. The processes stop a moment later.
    pub(crate) fn freeze(&self) -> io::Result<()> {
        self.set_frozen("FROZEN", "1")
    }

    pub(crate) fn unfreeze(&self) -> io::Result<()> {
        self.set_frozen("THAWED", "0")
    }

    fn set_frozen(&self, in_v1: &str, in_v2: &str) -> io::Result<()> {
        match self.version {
            Version::One => fs::write(self.dir.join("freezer.state"), in_v1),
            Version::Two => fs::write(self.dir.join("cgroup.freeze"), in_v2),
        }
    }

    /// Kills its processes, blocks until they are gone, and removes the group.
    pub(super) fn destroy(&self) -> Result<()> {
        let started = Instant::now();
        loop {
            let members = fs::read_to_string(self.dir.join("cgroup.procs"))?;
            for pid in members.lines().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)) {
                let _ = rustix::process::kill_process(pid, Signal::KILL);
            }
            // On v1 a frozen process takes no signal, not even this one.
            self.unfreeze()?;
            match fs::remove_dir(&self.dir) {
                Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {
                    ensure!(started.elapsed() < PATIENCE, error);
                    std::thread::sleep(POLL);
                }
                removed => return Ok(removed?),
            }
        }
    }
}
