//! buildah, which Hearth's builds are compared with.

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};
use tempfile::TempDir;

/// buildah has a cache here that no option moves, and whose lock does not reach across nested VMs.
const STATE: &str = "/var/lib/containers";

/// With an image store of its own. Call [`seal`](crate::seal) first: it mounts, and its steps share
/// our network.
pub struct Buildah {
    dir: TempDir,
}

impl Buildah {
    pub fn new() -> Result<Self> {
        fs_err::create_dir_all(STATE)?;
        mount("tmpfs", STATE, "tmpfs", MountFlags::empty(), None)?;
        Ok(Self { dir: TempDir::new()? })
    }

    /// Runs it in `dir`, and returns its output.
    pub fn run(&self, dir: &Path, arguments: &str) -> Result<String> {
        let own = self.dir.path();
        let mut buildah = Command::new("buildah");
        buildah.env_clear().env("PATH", "/usr/sbin:/usr/bin").env("HOME", own).env("TMPDIR", own);
        buildah.env("BUILDAH_ISOLATION", "chroot").env("BUILDAH_FORMAT", "docker");
        buildah.arg("--root").arg(own.join("root")).arg("--runroot").arg(own.join("run"));
        buildah.arg("--storage-driver=overlay").args(arguments.split_whitespace());
        crate::output(buildah.current_dir(dir)).map(|(output, _)| output)
    }

    /// Makes an image with `root` as its one layer, and an app that only sleeps.
    pub fn import(&self, root: &Path, name: &str) -> Result<()> {
        let file = self.dir.path().join("Dockerfile");
        let settings = "ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
        fs_err::write(
            &file,
            format!("FROM scratch\nCOPY . /\n{settings}\nCMD [\"sleep\", \"999\"]"),
        )?;
        self.build(root, &format!("--file {} --tag {name}", file.display()))
    }

    pub fn build(&self, context: &Path, options: &str) -> Result<()> {
        let build = format!("build --pull-never --identity-label=false {options} .");
        self.run(context, &build).map(drop)
    }
}

impl Drop for Buildah {
    fn drop(&mut self) {
        let _ = self.run(self.dir.path(), "rm --all");
        let store = self.dir.path().join("root/overlay");
        let _ = unmount(store, UnmountFlags::DETACH);
    }
}
