//! The jailer, and a snapshot load.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use cpio::NewcBuilder;
use hearth_e2e::{setting, sh, source};
use hearth_images::Layer;
use hearth_vmm_agent::Runtime;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Bare, GUEST, HOST, POLL, QUIET, first_byte};
use crate::{APP, MEMORY_MIB};

const UID: &str = "1899999999";
const JAIL: &str = "firecracker/bare/root";
const GUEST_MAC: &str = "02:00:00:00:00:02";

/// The same root as Hearth's: EROFS under an overlay on a sparse ext4 disk.
const INIT: &str = "#!/busybox sh
export PATH=/bin:/usr/bin; /busybox mkdir -p /bin /base /disk /new; /busybox --install -s /bin
mount -t devtmpfs dev /dev; for module in /*.ko; do insmod $module; done
mount -t ext4 -o noatime,noinit_itable /dev/vda /disk; mount -t erofs -o ro /dev/vdb /base
mkdir /disk/upper /disk/work
mount -t overlay -o lowerdir=/base,upperdir=/disk/upper,workdir=/disk/work overlay /new
mount -t proc proc /new/proc; mount -t devtmpfs dev /new/dev; cp /app.py /new; sync
ip link set lo up; ip address add $address/30 dev eth0; ip link set eth0 up
exec chroot /new /usr/bin/python3 /app.py >/dev/null 2>&1
";

pub(crate) struct Firecracker {
    runtime: Runtime,
    dir: TempDir,
}

impl Firecracker {
    pub(crate) fn prepare(runtime: Runtime, base: &Layer) -> Result<Self> {
        let bare = Self { runtime, dir: TempDir::new()? };
        let (dir, kernel, packed) =
            (bare.dir.path(), bare.runtime.kernel(), base.dir().join("tree.erofs"));
        fs_err::write(dir.join("initramfs"), bare.initramfs()?)?;
        sh(&format!(
            "cd {dir:?}; mkdir -p {JAIL}; cp {packed:?} base; cp {kernel:?} {JAIL}/kernel; ln base initramfs {JAIL}
            mke2fs -qF -t ext4 -E lazy_itable_init,lazy_journal_init {JAIL}/disk 8G >/dev/null; chown {UID} {JAIL}/disk
            ip tuntap add bare mode tap user {UID} vnet_hdr; ip address add {HOST}/30 dev bare; ip link set bare up
            ip neighbour add {GUEST} lladdr {GUEST_MAC} dev bare"
        ))?;

        let mut vmm = bare.start()?;
        let arguments =
            format!("quiet loglevel=1 reboot=k panic=-1 pci=off swiotlb=noforce address={GUEST}");
        let drive = |name| json!({ "drive_id": name, "path_on_host": name, "is_root_device": false, "is_read_only": name == "base" });
        vmm.call(
            "PUT /machine-config",
            json!({ "vcpu_count": 1, "mem_size_mib": MEMORY_MIB, "track_dirty_pages": true }),
        )?;
        vmm.call("PUT /boot-source", json!({ "kernel_image_path": "kernel", "initrd_path": "initramfs", "boot_args": arguments }))?;
        vmm.call("PUT /drives/disk", drive("disk"))?;
        vmm.call("PUT /drives/base", drive("base"))?;
        vmm.call(
            "PUT /network-interfaces/eth0",
            json!({ "iface_id": "eth0", "host_dev_name": "bare", "guest_mac": GUEST_MAC }),
        )?;
        vmm.call("PUT /actions", json!({ "action_type": "InstanceStart" }))?;
        // Asking a booting guest every millisecond would keep it from booting.
        first_byte(|| {
            std::thread::sleep(Duration::from_millis(200));
            true
        })?;
        std::thread::sleep(Duration::from_secs(1));
        vmm.call("PATCH /vm", json!({ "state": "Paused" }))?;
        vmm.call(
            "PUT /snapshot/create",
            json!({ "snapshot_type": "Diff", "snapshot_path": "state", "mem_file_path": "memory" }),
        )?;
        drop(vmm);
        sh(&format!("cd {dir:?}; mv {JAIL}/state {JAIL}/memory {JAIL}/disk ."))?;
        Ok(bare)
    }

    fn initramfs(&self) -> Result<Vec<u8>> {
        let mut paths = self.runtime.kernel_modules()?;
        paths.extend([PathBuf::from(setting("HEARTH_TEST_BUSYBOX")?), source(APP).join("app.py")]);
        let mut files = vec![("init".to_owned(), INIT.as_bytes().to_vec())];
        for path in paths {
            files.push((
                path.file_name().unwrap_or_default().display().to_string(),
                fs_err::read(&path)?,
            ));
        }
        let entries = files.into_iter().map(|(name, content)| {
            (NewcBuilder::new(&name).mode(0o100_755), std::io::Cursor::new(content))
        });
        Ok(cpio::write_cpio(entries, Vec::new())?)
    }

    /// Returns when the app has answered.
    fn load(&self, tracks_writes: bool) -> Result<Vmm> {
        let memory = json!({ "backend_type": "File", "backend_path": "memory" });
        let mut vmm = self.start()?;
        vmm.call(
            "PUT /snapshot/load",
            json!({ "snapshot_path": "state", "mem_backend": memory, "resume_vm": true, "enable_diff_snapshots": tracks_writes }),
        )?;
        first_byte(|| true).map(|()| vmm)
    }

    fn start(&self) -> Result<Vmm> {
        let mut jailer = Command::new(self.runtime.jailer());
        jailer
            .args(["--id", "bare", "--uid", UID, "--gid", UID, "--exec-file"])
            .arg(self.runtime.firecracker());
        jailer.arg("--chroot-base-dir").arg(self.dir.path()).args([
            "--",
            "--api-sock",
            "api",
            "--level",
            "Error",
        ]);
        let mut process = jailer.stdin(Stdio::null()).stdout(Stdio::null()).spawn()?;
        loop {
            if let Ok(api) = UnixStream::connect(self.dir.path().join(JAIL).join("api")) {
                return Ok(Vmm { process, api: BufReader::new(api) });
            }
            ensure!(process.try_wait()?.is_none(), "the jailer failed");
            std::thread::sleep(POLL);
        }
    }
}

impl Bare for Firecracker {
    fn get_ready(&mut self) -> Result<()> {
        sh(&format!(
            "cd {:?}; rm -r {JAIL}; mkdir {JAIL}; ln base state memory {JAIL}
            cp --sparse=always disk {JAIL}; chown {UID} {JAIL}/disk; sync",
            self.dir.path()
        ))
    }

    fn restore(&mut self) -> Result<Duration> {
        let started = Instant::now();
        self.load(false).map(|_vmm| started.elapsed())
    }

    /// A diff, laid over a copy of the memory, and a copy of the disk.
    fn snapshot(&mut self) -> Result<Duration> {
        let (mut vmm, jail) = (self.load(true)?, self.dir.path().join(JAIL));
        std::thread::sleep(QUIET);
        let started = Instant::now();
        vmm.call("PATCH /vm", json!({ "state": "Paused" }))?;
        sh(&format!("cd {jail:?}; cp memory fork; chown {UID} fork; cp disk fork-disk"))?;
        vmm.call(
            "PUT /snapshot/create",
            json!({ "snapshot_type": "Diff", "snapshot_path": "fork-state", "mem_file_path": "fork" }),
        )?;
        Ok(started.elapsed())
    }
}

struct Vmm {
    process: Child,
    api: BufReader<UnixStream>,
}

impl Vmm {
    fn call(&mut self, request: &str, body: Value) -> Result<()> {
        let body = body.to_string();
        let message = format!("{request} HTTP/1.1\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        self.api.get_mut().write_all(message.as_bytes())?;
        let mut head = String::new();
        while self.api.read_line(&mut head)? > "\r\n".len() {}
        ensure!(
            head.starts_with("HTTP/1.1 204"),
            "{request}: {head}{}",
            String::from_utf8_lossy(self.api.buffer())
        );
        Ok(())
    }
}

impl Drop for Vmm {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
