//! The OCI bundle that `runsc` starts from, written into a cell's folder.
//!
//! Its root holds guest-init and three mount points, and nothing of the image.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use fs_err as fs;
use hearth_protocol::guest::{BOOT_FILE, Boot, IMAGE_DIR, SCRATCH_DIR, STAGE_DIR};
use serde_json::json;

use crate::capacity::Size;
use crate::cell::Cell;

pub(super) const GUEST_INIT: &str = "init";

/// All that this gVisor knows. They are the sandbox's own, and mean nothing on the host.
const CAPABILITIES: &str = "AUDIT_CONTROL AUDIT_READ AUDIT_WRITE BLOCK_SUSPEND BPF CHECKPOINT_RESTORE CHOWN \
    DAC_OVERRIDE DAC_READ_SEARCH FOWNER FSETID IPC_LOCK IPC_OWNER KILL LEASE LINUX_IMMUTABLE MAC_ADMIN \
    MAC_OVERRIDE MKNOD NET_ADMIN NET_BIND_SERVICE NET_BROADCAST NET_RAW PERFMON SETFCAP SETGID SETPCAP SETUID \
    SYSLOG SYS_ADMIN SYS_BOOT SYS_CHROOT SYS_MODULE SYS_NICE SYS_PACCT SYS_PTRACE SYS_RAWIO SYS_RESOURCE \
    SYS_TIME SYS_TTY_CONFIG WAKE_ALARM";

pub(super) fn write_guest_init(dir: &Path, guest_init: &[u8]) -> Result<PathBuf> {
    let path = dir.join(GUEST_INIT);
    fs::write(&path, guest_init)?;
    fs::set_permissions(&path, Permissions::from_mode(0o555))?;
    Ok(path)
}

pub(super) struct Bundle {
    dir: PathBuf,
}

impl Bundle {
    pub(super) fn write(cell: &Cell, guest_init: &Path, size: Size) -> Result<Self> {
        let bundle = Self { dir: cell.dir().to_owned() };
        let (root, disk) = (bundle.dir.join("root"), bundle.dir.join("disk"));
        let mount_points = [IMAGE_DIR, SCRATCH_DIR, STAGE_DIR].map(|dir| root.join(&dir[1..]));
        for dir in mount_points.iter().chain([&disk, &bundle.image(), &bundle.empty_layer()]) {
            fs::create_dir_all(dir)?;
        }
        fs::hard_link(guest_init, root.join(GUEST_INIT))?;
        fs::write(root.join(BOOT_FILE), serde_json::to_vec(&Boot::Gvisor)?)?;
        // A restore checks that the files it had open are unchanged, by size and time.
        fs::File::open(root.join(BOOT_FILE))?.file().set_modified(std::time::UNIX_EPOCH)?;

        let all: Vec<_> =
            CAPABILITIES.split_whitespace().map(|name| format!("CAP_{name}")).collect();
        let config = json!({
            "ociVersion": "1.0.0",
            "root": { "path": root, "readonly": true },
            "process": {
                "args": [format!("/{GUEST_INIT}")],
                "cwd": "/",
                "user": { "uid": 0, "gid": 0 },
                "capabilities": { "bounding": all, "effective": all, "permitted": all },
            },
            "mounts": [
                { "destination": IMAGE_DIR, "type": "bind", "source": bundle.image(), "options": ["ro"] },
                { "destination": SCRATCH_DIR, "type": "bind", "source": disk },
            ],
            // These turn the second mount into a filesystem of the sandbox's own, kept in one
            // file in `disk`. So it is on disk, part of every checkpoint, and opaque to the host.
            "annotations": {
                "dev.gvisor.spec.mount.disk.source": disk,
                "dev.gvisor.spec.mount.disk.type": "tmpfs",
                "dev.gvisor.spec.mount.disk.share": "container",
                "dev.gvisor.spec.mount.disk.options": format!("size={}g", size.disk_gib),
            },
            "linux": {
                "namespaces": [
                    { "type": "pid" }, { "type": "mount" }, { "type": "ipc" }, { "type": "uts" },
                    { "type": "network", "path": cell.slot().namespace_path() },
                ],
            },
        });
        fs::write(bundle.dir.join("config.json"), serde_json::to_vec(&config)?)?;
        Ok(bundle)
    }

    /// Where the merged layers must be mounted when `runsc create` runs.
    pub(super) fn image(&self) -> PathBuf {
        self.dir.join("image")
    }

    /// A read-only overlay takes two layers at least.
    pub(super) fn empty_layer(&self) -> PathBuf {
        self.dir.join("empty")
    }
}
