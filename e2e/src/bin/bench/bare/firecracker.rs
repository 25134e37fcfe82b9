//! The jailer, and a snapshot load.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use cpio::NewcBuilder;
use hearth_e2e::{setting, sh};
use hearth_vmm_agent::Runtime;
use rustix::fs::{SeekFrom, copy_file_range, ioctl_ficlone, seek};
use rustix::process::Pid;
use serde_json::{Value, json};

use super::{Engine, GUEST, GUEST_MAC, Guest, HOST, How, first_byte};
use crate::apps::{Contents, MEMORY_MIB};

const UID: &str = "1899999999";
/// The same in every seat, so that the ARP cache in the snapshot stays true.
const HOST_MAC: &str = "02:00:00:00:00:01";
const JAIL: &str = "firecracker/bare/root";

/// The same root as Hearth's: EROFS under an overlay on a sparse ext4 disk.
const INIT: &str = "#!/busybox sh
export PATH=/bin:/usr/bin; /busybox mkdir -p /bin /base /disk /new; /busybox --install -s /bin
mount -t devtmpfs dev /dev; for module in /*.ko; do insmod $module; done
mount -t ext4 -o noatime,noinit_itable /dev/vda /disk; mount -t erofs -o ro /dev/vdb /base
mkdir /disk/upper /disk/work
mount -t overlay -o lowerdir=/base,upperdir=/disk/upper,workdir=/disk/work overlay /new
mount -t proc proc /new/proc; mount -t devtmpfs dev /new/dev; mkdir /new/app; cp /app* /new/app; sync
ip link set lo up; ip address add $address/30 dev eth0; ip link set eth0 up
exec chroot /new COMMAND </dev/null >/dev/null 2>&1
";

pub(super) struct Firecracker {
    runtime: Runtime,
    snapshot: PathBuf,
}

impl Firecracker {
    pub(super) fn new(runtime: Runtime, contents: Contents, snapshot: PathBuf) -> Result<Self> {
        let packed = runtime.bases().layer(contents.base)?.dir().join("tree.erofs");
        sh(&format!("cd {snapshot:?}; cp {packed:?} base; cp {:?} kernel", runtime.kernel()))?;
        fs_err::write(snapshot.join("initramfs"), initramfs(&runtime, contents)?)?;
        Ok(Self { runtime, snapshot })
    }

    fn load(&self, seat: &Path, how: How) -> Result<Box<dyn Guest>> {
        let memory = json!({ "backend_type": "File", "backend_path": "memory" });
        let mut vmm = self.start(seat, how)?;
        vmm.call(
            "PUT /snapshot/load",
            json!({ "snapshot_path": "state", "mem_backend": memory, "resume_vm": true, "enable_diff_snapshots": how == How::ToBeSaved }),
        )?;
        first_byte(how, || true)?;
        Ok(Box::new(vmm))
    }

    fn start(&self, seat: &Path, how: How) -> Result<Vmm> {
        let (mut jailer, jail) = (Command::new(self.runtime.jailer()), seat.join(JAIL));
        jailer.args(["--id", "bare", "--uid", UID, "--gid", UID]);
        jailer.arg("--exec-file").arg(self.runtime.firecracker());
        jailer.arg("--chroot-base-dir").arg(seat);
        jailer.args(["--", "--api-sock", "api", "--level", "Error"]);
        let mut process = jailer.stdin(Stdio::null()).stdout(Stdio::null()).spawn()?;
        loop {
            if let Ok(api) = UnixStream::connect(jail.join("api")) {
                return Ok(Vmm { process, api: BufReader::new(api), jail });
            }
            ensure!(process.try_wait()?.is_none(), "the jailer failed");
            std::thread::sleep(how.poll());
        }
    }
}

impl Engine for Firecracker {
    fn wire(&self, seat: &Path) -> Result<()> {
        sh(&format!(
            "mkdir -p {seat:?}/{JAIL}; ip tuntap add bare mode tap user {UID} vnet_hdr
            ip address add {HOST}/30 dev bare; ip link set bare address {HOST_MAC} up
            ip neighbour add {GUEST} lladdr {GUEST_MAC} dev bare"
        ))
    }

    /// What a suspend has left is put aside for a wake.
    fn get_ready(&self, seat: &Path) -> Result<()> {
        let snapshot = &self.snapshot;
        sh(&format!(
            "cd {seat:?}; rm -rf last; mv {JAIL} last; mkdir -p {JAIL}/saved; cd {JAIL}; chown {UID} saved
            find {snapshot:?} -type f ! -name disk -exec ln -t . {{}} +
            if [ -e {snapshot:?}/disk ]; then cp --sparse=always {snapshot:?}/disk .; chown {UID} disk; fi; sync -f ."
        ))
    }

    fn build(&self, seat: &Path) -> Result<Duration> {
        let (jail, snapshot) = (seat.join(JAIL), &self.snapshot);
        sh(&format!(
            "cd {jail:?}; mke2fs -qF -t ext4 -E lazy_itable_init,lazy_journal_init disk 8G >/dev/null; chown {UID} disk"
        ))?;
        let (started, mut vmm) = (Instant::now(), self.start(seat, How::Alone)?);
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
        first_byte(How::Alone, || {
            std::thread::sleep(Duration::from_millis(200));
            true
        })?;
        std::thread::sleep(Duration::from_secs(1));
        vmm.suspend()?;
        let elapsed = started.elapsed();
        drop(vmm);
        sh(&format!("cd {jail:?}; mv saved/* disk {snapshot:?}")).map(|()| elapsed)
    }

    fn restore(&self, seat: &Path, how: How) -> Result<Box<dyn Guest>> {
        self.load(seat, how)
    }

    /// Lays the diff over a copy of the snapshot's memory.
    fn wake(&self, seat: &Path) -> Result<Box<dyn Guest>> {
        let (last, jail) = (seat.join("last"), seat.join(JAIL));
        fs_err::rename(last.join("saved/state"), jail.join("state"))?;
        fs_err::rename(last.join("disk"), jail.join("disk"))?;
        fs_err::remove_file(jail.join("memory"))?;
        let (base, merged) =
            (File::open(self.snapshot.join("memory"))?, File::create(jail.join("memory"))?);
        ioctl_ficlone(&merged, &base).or_else(|_| lay_over(&base, &merged))?;
        lay_over(&File::open(last.join("saved/memory"))?, &merged)?;
        self.load(seat, How::Alone)
    }

    fn root(&self) -> Option<&Path> {
        None
    }
}

fn initramfs(runtime: &Runtime, contents: Contents) -> Result<Vec<u8>> {
    let mut paths = runtime.kernel_modules()?;
    paths.push(setting("HEARTH_TEST_BUSYBOX")?.into());
    let init =
        INIT.replace("COMMAND", &shlex::try_join(contents.command.iter().map(String::as_str))?);
    let mut files = vec![("init".to_owned(), init.into_bytes())];
    for (path, name) in contents.files {
        files.push((name, fs_err::read(path)?));
    }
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

/// Copies all but the holes.
fn lay_over(from: &File, onto: &File) -> Result<()> {
    onto.set_len(from.metadata()?.len())?;
    let mut end = 0;
    while let Ok(mut at) = seek(from, SeekFrom::Data(end)) {
        end = seek(from, SeekFrom::Hole(at))?;
        while at < end {
            let (mut to, left) = (at, (end - at) as usize);
            copy_file_range(from, Some(&mut at), onto, Some(&mut to), left)?;
        }
    }
    Ok(())
}

struct Vmm {
    process: Child,
    api: BufReader<UnixStream>,
    jail: PathBuf,
}

impl Guest for Vmm {
    /// A diff, laid over a copy of the memory, and a copy of the disk.
    fn fork(&mut self) -> Result<()> {
        self.call("PATCH /vm", json!({ "state": "Paused" }))?;
        sh(&format!("cd {:?}; cp memory disk saved; chown {UID} saved/memory", self.jail))?;
        self.save()
    }

    fn suspend(&mut self) -> Result<PathBuf> {
        self.call("PATCH /vm", json!({ "state": "Paused" }))?;
        self.save()?;
        File::open(self.jail.join("disk"))?.sync_all()?;
        Ok(self.jail.join("saved"))
    }

    fn exec_true(&self) -> Result<()> {
        bail!("Firecracker runs no commands")
    }

    fn pid(&mut self) -> Result<Pid> {
        Ok(Pid::from_child(&self.process))
    }
}

impl Vmm {
    fn save(&mut self) -> Result<()> {
        self.call(
            "PUT /snapshot/create",
            json!({ "snapshot_type": "Diff", "snapshot_path": "saved/state", "mem_file_path": "saved/memory" }),
        )
    }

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
