//! A server's cells, seen from outside as an operator would see them.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use hearth_protocol::MicrovmId;
use rustix::process::{Pid, Signal, kill_process};

use crate::{Server, until};

#[derive(PartialEq, Eq)]
pub struct Cell {
    pub dir: PathBuf,
}

impl Server {
    pub fn agent_dir(&self, name: &str) -> PathBuf {
        self.data_dir().join("agent").join(name)
    }

    /// The names in one of the agent's folders.
    pub fn listing(&self, name: &str) -> BTreeSet<String> {
        let entries = fs::read_dir(self.agent_dir(name)).unwrap();
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
    }

    pub fn cell(&self, microvm: MicrovmId) -> Option<Cell> {
        self.cells().find(|cell| cell.link("microvm") == Some(microvm.to_string().into()))
    }

    /// Those that belong to no microVM.
    pub fn spares(&self) -> Vec<Cell> {
        self.cells().filter(|cell| cell.link("microvm").is_none()).collect()
    }

    /// The spares that are restored, and wait for a launch.
    pub fn pool(&self) -> Vec<Cell> {
        self.spares().into_iter().filter(|cell| cell.link("pooled").is_some()).collect()
    }

    /// Kills the process that a suspended microVM kept, so that it must wake from disk.
    pub async fn lose_process(&self, microvm: MicrovmId) {
        let cell = self.cell(microvm).expect("the process was kept");
        cell.kill();
        // On cgroup v1, a frozen process dies only when it is thawed.
        let _ = cell.freeze(false);
        until("the server notices", async || !cell.dir.exists()).await;
    }

    fn cells(&self) -> impl Iterator<Item = Cell> {
        let dir = self.agent_dir("cells");
        self.listing("cells").into_iter().map(move |name| Cell { dir: dir.join(name) })
    }
}

impl Cell {
    pub fn name(&self) -> &str {
        self.dir.file_name().unwrap().to_str().unwrap()
    }

    fn link(&self, name: &str) -> Option<PathBuf> {
        fs::read_link(self.dir.join(name)).ok()
    }

    pub fn processes(&self) -> Vec<Pid> {
        processes_in(self.name())
    }

    /// Its cgroup's folder, if that exists.
    pub fn cgroup(&self) -> Option<PathBuf> {
        self.cgroup_of("freezer")
    }

    /// On v1 each controller has one.
    pub fn cgroup_of(&self, controller: &str) -> Option<PathBuf> {
        let mount = Path::new("/sys/fs/cgroup");
        let tree = Some(mount.join(controller)).filter(|it| it.exists()).unwrap_or(mount.into());
        Some(tree.join(self.link("cgroup")?)).filter(|it| it.exists())
    }

    pub fn freeze(&self, is_frozen: bool) -> io::Result<()> {
        let group = self.cgroup().ok_or(io::ErrorKind::NotFound)?;
        match group.join("freezer.state") {
            v1 if v1.exists() => fs::write(v1, if is_frozen { "FROZEN" } else { "THAWED" }),
            _ => fs::write(group.join("cgroup.freeze"), u8::from(is_frozen).to_string()),
        }
    }

    pub fn kill(&self) {
        for process in self.processes() {
            let _ = kill_process(process, Signal::KILL);
        }
    }
}

/// The living processes in the cell with this name.
pub fn processes_in(cell: &str) -> Vec<Pid> {
    let is_member = |dir: &Path| {
        let read = |file| fs::read_to_string(dir.join(file)).unwrap_or_default();
        read("cgroup").contains(cell) && !read("stat").contains(") Z ")
    };
    let members = fs::read_dir("/proc").unwrap().flatten().filter(|entry| is_member(&entry.path()));
    members.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)).collect()
}
