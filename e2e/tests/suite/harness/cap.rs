//! A cgroup with capped memory for a server's guests, so that no failure can take the machine down.

use std::fs;
use std::path::Path;

use hearth_e2e::sh;

const MOUNT: &str = "/sys/fs/cgroup";

/// Make it before the server, so that it is dropped after.
pub(crate) struct Cap {
    pub(crate) name: String,
}

impl Cap {
    pub(crate) fn new(mib: u64) -> Self {
        let name = format!("hearth-test-{:016x}", fastrand::u64(..));
        let script = match Path::new(MOUNT).join("cgroup.controllers").exists() {
            true => format!(
                "echo +memory >cgroup.subtree_control; mkdir {name}; echo {mib}M >{name}/memory.max"
            ),
            false => {
                format!("mkdir memory/{name}; echo {mib}M >memory/{name}/memory.limit_in_bytes")
            }
        };
        sh(&format!("cd {MOUNT}; {script}")).unwrap();
        Self { name }
    }

    /// The line for the server's configuration.
    pub(crate) fn setting(&self) -> String {
        format!("cgroup_parent = '{}'\n", self.name)
    }
}

impl Drop for Cap {
    fn drop(&mut self) {
        for tree in ["", "cpu", "freezer", "memory", "pids"] {
            let _ = fs::remove_dir(Path::new(MOUNT).join(tree).join(&self.name));
        }
    }
}
