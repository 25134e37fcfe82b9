//! What a server and its microVMs hold on the host, seen from outside.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use hearth_e2e::until;
use rustix::process::{Pid, Signal, kill_process};
use walkdir::WalkDir;

use super::{Vm, World};

pub(crate) struct Cell {
    pub(crate) dir: PathBuf,
}

impl World {
    pub(crate) fn agent_dir(&self, name: &str) -> PathBuf {
        self.data_dir().join("agent").join(name)
    }

    /// The names in one of the agent's folders.
    pub(crate) fn listing(&self, name: &str) -> BTreeSet<String> {
        let entries = fs::read_dir(self.agent_dir(name)).unwrap();
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
    }

    pub(crate) fn cell_of(&self, vm: &Vm) -> Option<Cell> {
        let mut dirs =
            self.listing("cells").into_iter().map(|name| self.agent_dir("cells").join(name));
        let owner = PathBuf::from(vm.id.to_string());
        dirs.find(|dir| fs::read_link(dir.join("microvm")).is_ok_and(|it| it == owner))
            .map(|dir| Cell { dir })
    }

    /// Kills the process that a suspended microVM kept, so that it must wake from disk.
    pub(crate) async fn lose_kept_process(&self, vm: &Vm) {
        let cell = self.cell_of(vm).expect("the process was kept");
        let freezer = cell.cgroup().unwrap().join("freezer.state");
        cell.kill();
        // On cgroup v1, a frozen process dies only when it is thawed.
        let _ = fs::write(freezer, "THAWED");
        until("the server notices", async || self.cell_of(vm).is_none()).await;
    }

    /// The names of the links in the server's network.
    pub(crate) fn links(&self) -> BTreeSet<String> {
        let table = fs::read_to_string("/proc/thread-self/net/dev").unwrap();
        table.lines().filter_map(|line| Some(line.split_once(':')?.0.trim().to_owned())).collect()
    }

    /// The most memory that the server has held so far.
    pub(crate) fn peak_mib(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid().unwrap())).unwrap();
        let kib = status.split_whitespace().skip_while(|&word| word != "VmHWM:").nth(1);
        kib.unwrap().parse::<u64>().unwrap() >> 10
    }

    /// The mount points below its data folder.
    pub(crate) fn mounts(&self) -> BTreeSet<PathBuf> {
        let table = fs::read_to_string(format!("/proc/{}/mountinfo", self.pid().unwrap())).unwrap();
        let points = table.lines().map(|line| Path::new(line.split(' ').nth(4).unwrap()));
        points.filter(|it| it.starts_with(self.data_dir())).map(Into::into).collect()
    }

    /// What its descriptors lead to.
    pub(crate) fn open_files(&self) -> Vec<PathBuf> {
        let descriptors = fs::read_dir(format!("/proc/{}/fd", self.pid().unwrap())).unwrap();
        descriptors.filter_map(|descriptor| fs::read_link(descriptor.ok()?.path()).ok()).collect()
    }

    /// The IDs of the account's own layers.
    pub(crate) fn layers(&self) -> BTreeSet<String> {
        self.listing(&format!("layers/{}", self.account()))
            .into_iter()
            .filter(|it| it.len() == 64)
            .collect()
    }
}

impl Cell {
    fn name(&self) -> &str {
        self.dir.file_name().unwrap().to_str().unwrap()
    }

    pub(crate) fn processes(&self) -> Vec<Pid> {
        processes_in(self.name())
    }

    /// Its cgroup's folder, if that exists.
    pub(crate) fn cgroup(&self) -> Option<PathBuf> {
        self.cgroup_of("freezer")
    }

    /// On v1 each controller has one.
    pub(crate) fn cgroup_of(&self, controller: &str) -> Option<PathBuf> {
        let mount = Path::new("/sys/fs/cgroup");
        let tree = Some(mount.join(controller)).filter(|it| it.exists()).unwrap_or(mount.into());
        let groups = WalkDir::new(tree).max_depth(3).into_iter();
        let mut groups = groups
            .filter_entry(|it| it.depth() == 0 || it.path().to_string_lossy().contains("hearth-"))
            .flatten();
        groups.find(|it| it.file_name() == self.name()).map(|it| it.into_path())
    }

    pub(crate) fn kill(&self) {
        for process in self.processes() {
            let _ = kill_process(process, Signal::KILL);
        }
    }
}

/// The living processes in the cell with this name.
pub(crate) fn processes_in(cell: &str) -> Vec<Pid> {
    let is_member = |dir: &Path| {
        let read = |file| fs::read_to_string(dir.join(file)).unwrap_or_default();
        read("cgroup").contains(cell) && !read("stat").contains(") Z ")
    };
    let members = fs::read_dir("/proc").unwrap().flatten().filter(|entry| is_member(&entry.path()));
    members.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)).collect()
}
