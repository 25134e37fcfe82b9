//! The files that tell a guest from its clones, and the resolver's beside them.
//!
//! They live in memory and are mounted over the image's, so that a launch writes nothing to disk
//! and a `RUN` step's layer holds none of them.

use std::cell::RefCell;
use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use anyhow::{Context, Result};
use hearth_protocol::guest::{GATEWAY_ADDRESS, GUEST_ADDRESS, Identity};
use rustix::mount::mount_bind;

/// The files in `/etc` that must exist to be mounted on.
pub(crate) const ETC_FILES: [&str; 3] = ["hostname", "hosts", "resolv.conf"];

const MACHINE_ID: &str = "/etc/machine-id";
/// Where the machine ID waits until there is an app: packages rewrite the real one during a build.
const PARKED_MACHINE_ID: &str = "/dev/.machine-id";

pub(crate) struct IdentityFiles {
    hostname: File,
    hosts: File,
    machine_id: File,
    boot_id: File,
    /// The line of `/etc/hosts` that names this guest. The app may have added others.
    own_hosts_line: RefCell<String>,
}

impl IdentityFiles {
    pub(crate) fn mount(stage: &Path, root: &Path) -> Result<Self> {
        let cover = |target: &str, text: &str| -> Result<File> {
            let source = stage.join(target.replace('/', "-"));
            let file = create(&source)?;
            rewrite(&file, text)?;
            mount_bind(source, root.join(target)).with_context(|| format!("covering /{target}"))?;
            Ok(file)
        };
        let own_line = hosts_line("unnamed");
        let hosts = format!("127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost\n{own_line}");
        cover("etc/resolv.conf", &format!("nameserver {GATEWAY_ADDRESS}\n"))?;
        Ok(Self {
            hostname: cover("etc/hostname", "")?,
            hosts: cover("etc/hosts", &hosts)?,
            boot_id: cover("proc/sys/kernel/random/boot_id", "")?,
            machine_id: create(&root.join(&PARKED_MACHINE_ID[1..]))?,
            own_hosts_line: RefCell::new(own_line),
        })
    }

    pub(crate) fn cover_machine_id(&self) -> Result<()> {
        // The image's own may be missing, or a link to nowhere.
        let _ = fs::remove_file(MACHINE_ID);
        create(Path::new(MACHINE_ID))?;
        mount_bind(PARKED_MACHINE_ID, MACHINE_ID).context("covering /etc/machine-id")
    }

    pub(crate) fn assume(&self, identity: &Identity) -> Result<()> {
        rustix::system::sethostname(identity.hostname.as_bytes())?;
        rewrite(&self.hostname, &format!("{}\n", identity.hostname))?;
        rewrite(&self.machine_id, &format!("{}\n", identity.machine_id))?;
        rewrite(&self.boot_id, &format!("{}\n", identity.boot_id))?;

        let mut hosts = Vec::new();
        (&self.hosts).rewind()?;
        (&self.hosts).read_to_end(&mut hosts)?;
        let new_line = hosts_line(&identity.hostname);
        let old_line = self.own_hosts_line.replace(new_line.clone());
        Ok(rewrite(&self.hosts, &String::from_utf8_lossy(&hosts).replace(&old_line, &new_line))?)
    }
}

fn hosts_line(hostname: &str) -> String {
    format!("{GUEST_ADDRESS}\t{hostname}\n")
}

fn create(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create_new(true).mode(0o644).open(path)
}

fn rewrite(file: &File, text: &str) -> io::Result<()> {
    file.write_all_at(text.as_bytes(), 0)?;
    file.set_len(text.len() as u64)
}
