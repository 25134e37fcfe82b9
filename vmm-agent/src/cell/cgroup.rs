//! A group of processes that is limited, frozen and killed as one, on cgroup v1 or v2.

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fs_err as fs;
use rustix::process::{Pid, Signal};

use crate::capacity::{Size, field};

const MOUNT: &str = "/sys/fs/cgroup";
/// On v1 each has a tree of its own. The first is no controller on v2, but part of every group.
const CONTROLLERS: [&str; 4] = ["freezer", "cpu", "memory", "pids"];
const POLL: Duration = Duration::from_millis(1);
const PATIENCE: Duration = Duration::from_secs(30);
/// For the VMM itself, beyond what its guest is given.
const OWN_MEMORY_MIB: u64 = 256;
const CPU_PERIOD_MICROS: u64 = 100_000;
/// On gVisor each process of a guest takes several threads of the host.
const THREADS_PER_PROCESS: u32 = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Version {
    One,
    Two,
}

#[derive(Clone)]
pub(crate) struct Cgroup {
    /// From the root of the tree.
    path: PathBuf,
    version: Version,
}

impl Cgroup {
    pub(crate) fn root() -> Result<Self> {
        let in_v2 = fs::read_to_string(Path::new(MOUNT).join("cgroup.controllers")).ok();
        let version = if in_v2.is_some() { Version::Two } else { Version::One };
        let root = Self { path: PathBuf::new(), version };
        for controller in &CONTROLLERS[usize::from(version == Version::Two)..] {
            let is_there = match &in_v2 {
                Some(names) => names.split_whitespace().any(|name| name == *controller),
                None => root.file(controller, "tasks").exists(),
            };
            ensure!(is_there, "{MOUNT} lacks the {controller} controller");
        }
        Ok(root)
    }

    /// Makes the groups down to `path` if need be, each fit to have limited children.
    pub(crate) fn parent_at(path: &Path) -> Result<Self> {
        let mut group = Self::root()?;
        for name in path.iter().filter(|&name| name != "/") {
            group.hand_down()?;
            group = group.child(name)?;
        }
        group.hand_down().map(|()| group)
    }

    pub(super) fn child(&self, name: impl AsRef<Path>) -> io::Result<Self> {
        self.at(self.path.join(name))
    }

    /// Another group of the same tree. It is made if it is missing.
    pub(super) fn at(&self, path: PathBuf) -> io::Result<Self> {
        let group = Self { path, version: self.version };
        group.dirs().try_for_each(fs::create_dir_all)?;
        Ok(group)
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn children(&self) -> io::Result<Vec<String>> {
        let entries = fs::read_dir(self.file(CONTROLLERS[0], ""))?.filter_map(Result::ok);
        let groups = entries.filter(|entry| entry.path().is_dir());
        Ok(groups.map(|entry| entry.file_name().to_string_lossy().into()).collect())
    }

    /// Besides its vCPUs it gets half a CPU for the VMM's own work. After a rest it may use as much
    /// again, so that a launch or a snapshot is not cut up.
    pub(super) fn limit(&self, size: Size) -> io::Result<()> {
        let bytes = (u64::from(size.memory_mib) + OWN_MEMORY_MIB) << 20;
        let micros = u64::from(size.vcpus) * CPU_PERIOD_MICROS + CPU_PERIOD_MICROS / 2;
        let threads = u64::from(size.processes() * THREADS_PER_PROCESS);
        let (limits, if_offered) = match self.version {
            Version::One => (
                [("memory.limit_in_bytes", bytes), ("cpu.cfs_quota_us", micros)],
                &[("memory.memsw.limit_in_bytes", bytes), ("cpu.cfs_burst_us", micros)][..],
            ),
            Version::Two => (
                [("memory.max", bytes), ("cpu.max", micros)],
                &[("memory.swap.max", 0), ("memory.oom.group", 1), ("cpu.max.burst", micros)][..],
            ),
        };
        let offered = if_offered.iter().copied().filter(|(name, _)| self.setting(name).exists());
        let mut all = limits.into_iter().chain([("pids.max", threads)]).chain(offered);
        all.try_for_each(|(name, value)| fs::write(self.setting(name), value.to_string()))
    }

    /// Makes the command join this group before it starts, so that no child of its escapes.
    pub(super) fn enrol(&self, command: &mut Command) -> io::Result<()> {
        // Moving one thread, which is all that the child has, spares a wait for every CPU.
        let members = if self.version == Version::One { "tasks" } else { "cgroup.procs" };
        let open = |dir: PathBuf| std::fs::File::options().write(true).open(dir.join(members));
        let files = self.dirs().map(open).collect::<io::Result<Vec<_>>>()?;
        // SAFETY: the closure makes system calls only. It takes no lock and allocates nothing.
        unsafe { command.pre_exec(move || files.iter().try_for_each(|mut it| it.write_all(b"0"))) };
        Ok(())
    }

    pub(crate) fn members(&self) -> io::Result<Vec<Pid>> {
        let members = fs::read_to_string(self.file(CONTROLLERS[0], "cgroup.procs"))?;
        Ok(members.lines().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)).collect())
    }

    /// How many of its processes the kernel has killed for want of memory.
    pub(super) fn memory_kills(&self) -> u64 {
        let events = self.read(self.either("memory.oom_control", "memory.events"));
        field(&events, "oom_kill").unwrap_or(0)
    }

    /// Whether such a kill may leave the others alive.
    pub(super) fn outlives_kills(&self) -> bool {
        self.version == Version::One
    }

    /// What it holds, less the page cache that could be dropped.
    pub(crate) fn held_mib(&self) -> u64 {
        let usage = self.read(self.either("memory.usage_in_bytes", "memory.current"));
        let (stat, prefix) = (self.read("memory.stat"), self.either("total_", ""));
        let cache =
            ["active_file", "inactive_file"].map(|it| field(&stat, &format!("{prefix}{it}")));
        usage.trim().parse::<u64>().unwrap_or(0).saturating_sub(cache.iter().flatten().sum()) >> 20
    }

    /// The operator's cap on its memory.
    pub(crate) fn cap_mib(&self) -> Option<u64> {
        let cap = self.read(self.either("memory.limit_in_bytes", "memory.max"));
        // For none, v1 gives nearly the largest number that it can.
        cap.trim().parse::<u64>().ok().filter(|&bytes| bytes < 1 << 62).map(|bytes| bytes >> 20)
    }

    /// Returns at once. The processes stop a moment later.
    pub(crate) fn freeze(&self) -> io::Result<()> {
        fs::write(self.freezer(), self.either("FROZEN", "1"))
    }

    pub(crate) fn unfreeze(&self) -> io::Result<()> {
        fs::write(self.freezer(), self.either("THAWED", "0"))
    }

    /// Kills its processes, blocks until they are gone, and removes the group.
    pub(super) fn destroy(&self) -> Result<()> {
        let started = Instant::now();
        loop {
            for pid in self.members()? {
                let _ = rustix::process::kill_process(pid, Signal::KILL);
            }
            // On v1 a frozen process takes no signal, not even this one.
            self.unfreeze()?;
            // The freezer's folder goes last, since a sweep finds groups by that.
            match self.dirs().rev().filter(|dir| dir.exists()).try_for_each(fs::remove_dir) {
                Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {
                    ensure!(started.elapsed() < PATIENCE, error);
                    std::thread::sleep(POLL);
                }
                removed => return Ok(removed?),
            }
        }
    }

    fn hand_down(&self) -> Result<()> {
        if self.version == Version::Two {
            let control = self.file("", "cgroup.subtree_control");
            fs::write(control, "+cpu +memory +pids")
                .context("a cgroup that has processes of its own cannot limit groups below it")?;
        }
        Ok(())
    }

    fn either<T>(&self, in_v1: T, in_v2: T) -> T {
        if self.version == Version::One { in_v1 } else { in_v2 }
    }

    fn freezer(&self) -> PathBuf {
        self.setting(self.either("freezer.state", "cgroup.freeze"))
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.setting(name)).unwrap_or_default()
    }

    /// Each is named after its controller.
    fn setting(&self, name: &str) -> PathBuf {
        self.file(name.split('.').next().unwrap_or_default(), name)
    }

    fn dirs(&self) -> impl DoubleEndedIterator<Item = PathBuf> {
        CONTROLLERS[..self.either(CONTROLLERS.len(), 1)].iter().map(|it| self.file(it, ""))
    }

    fn file(&self, controller: &str, name: &str) -> PathBuf {
        Path::new(MOUNT).join(self.either(controller, "")).join(&self.path).join(name)
    }
}
