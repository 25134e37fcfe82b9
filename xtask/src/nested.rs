//! `cargo xtask nested`: a VM in which Firecracker works, on a machine where it does not.
//!
//! QEMU's software emulation provides AMD's virtualization. The VM's root is this machine's,
//! shared read-write, and it has no network.

use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use xshell::cmd;

use crate::machine::{Machine, kept_variables};
use crate::tools;

/// QEMU 7, which some releases still ship, corrupts nested guests. So it comes from Debian too.
const PACKAGES: &str = "qemu-system-x86,virtiofsd,linux-image-cloud-amd64";
const MEMORY: &str = "6G";
/// Sparse. `TMPDIR` is on it, since a jail cannot be on the shared root.
const SCRATCH_SIZE: &str = "64G";

/// Returns the folder of Debian's files, and the kernel in it.
pub(crate) fn install(machine: &Machine) -> Result<(PathBuf, PathBuf)> {
    machine.install(&["iproute2", "kmod"])?;
    let debian = tools::debian(machine, "nested", PACKAGES)?;
    prepare_kernel(machine, &debian).map(|kernel| (debian, kernel))
}

/// Returns the exit status of `command`, which may begin with `NAME=VALUE` words.
pub(crate) fn run(machine: &Machine, workdir: &Path, command: &[String]) -> Result<u8> {
    boot(machine, new_disk(machine)?.path(), workdir, command)
}

/// A folder with a blank disk, for one boot after another.
pub(crate) fn new_disk(machine: &Machine) -> Result<TempDir> {
    machine.install(&["e2fsprogs"])?;
    let scratch = tempfile::tempdir()?;
    let dir = scratch.path();
    cmd!(
        machine.sh,
        "/sbin/mke2fs -qF -t ext4 -E lazy_itable_init,lazy_journal_init {dir}/disk {SCRATCH_SIZE}"
    )
    .quiet()
    .ignore_stdout()
    .run()?;
    Ok(scratch)
}

pub(crate) fn boot(
    machine: &Machine,
    dir: &Path,
    workdir: &Path,
    command: &[String],
) -> Result<u8> {
    let (sh, (debian, kernel)) = (&machine.sh, install(machine)?);
    write_scripts(machine, dir, &debian, workdir, command)?;
    sh.remove_path(dir.join("files"))?;
    let mut virtiofsd = debian_program(machine, &debian, "usr/libexec/virtiofsd")
        .args([
            "--shared-dir=/",
            "--sandbox=none",
            "--cache=always",
            "--announce-submounts",
            "--log-level=error",
        ])
        .arg(format!("--socket-path={}/files", dir.display()))
        .stdin(Stdio::null())
        .spawn()?;
    while !dir.join("files").exists() {
        ensure!(virtiofsd.try_wait()?.is_none(), "virtiofsd did not start");
        std::thread::sleep(Duration::from_millis(10));
    }

    let mut qemu = qemu(machine, &debian, &kernel, dir).spawn()?;
    let (output, mut errors) =
        qemu.stdout.take().zip(qemu.stderr.take()).context("QEMU has no pipes")?;
    std::thread::scope(|threads| {
        threads.spawn(|| io::copy(&mut errors, &mut io::stderr()));
        // In whole lines, so that beside another VM a test's verdict stays with its name.
        let mut lines = BufReader::new(output).split(b'\n');
        lines.try_for_each(|line| io::stdout().write_all(&[line?, vec![b'\n']].concat()))
    })?;
    qemu.wait()?;
    // It leaves with QEMU, unless that never got as far as connecting.
    let _ = virtiofsd.kill();
    virtiofsd.wait()?;

    let status =
        sh.read_file(dir.join("status")).ok().and_then(|status| status.trim().parse().ok());
    status.with_context(|| {
        let console = sh.read_file(dir.join("console")).unwrap_or_default();
        format!("the VM ended before its command. Its console:\n{console}")
    })
}

/// Returns the kernel's path, with its modules ready for `modprobe`.
fn prepare_kernel(machine: &Machine, debian: &Path) -> Result<PathBuf> {
    let modules =
        machine.sh.read_dir(debian.join("usr/lib/modules"))?.pop().context("no kernel")?;
    let version = modules.file_name().unwrap_or_default();
    if !modules.join("modules.dep").exists() {
        cmd!(machine.sh, "/sbin/depmod --basedir {debian}/usr {version}").quiet().run()?;
    }
    Ok(debian.join(format!("boot/vmlinuz-{}", version.display())))
}

fn write_scripts(
    machine: &Machine,
    dir: &Path,
    debian: &Path,
    workdir: &Path,
    command: &[String],
) -> Result<()> {
    let quote = |path: &Path| anyhow::Ok(shlex::try_quote(&path.to_string_lossy())?.into_owned());
    let path = format!("PATH={}:/usr/sbin:/sbin", std::env::var("PATH")?);
    let words = [
        vec![path, "HOME=/root".into(), "TMPDIR=/run/scratch".into()],
        kept_variables(),
        command.to_vec(),
    ]
    .concat();
    let command = shlex::try_join(words.iter().map(String::as_str))?;
    let modprobe =
        format!("#!/bin/sh\nexec /sbin/modprobe --dirname {}/usr \"$@\"\n", quote(debian)?);
    let init = format!(
        "#!/bin/sh\nfiles={}\nworkdir={}\nset -- {command}\n{}",
        quote(dir)?,
        quote(workdir)?,
        include_str!("nested.sh")
    );
    machine.sh.write_file(dir.join("modprobe"), modprobe)?;
    machine.sh.write_file(dir.join("init"), init)?;
    Ok(cmd!(machine.sh, "chmod +x {dir}/init {dir}/modprobe").quiet().run()?)
}

fn qemu(machine: &Machine, debian: &Path, kernel: &Path, dir: &Path) -> Command {
    let mut qemu = debian_program(machine, debian, "usr/bin/qemu-system-x86_64");
    let (debian, dir) = (debian.display(), dir.display());
    let options = [
        ("-L", format!("{debian}/usr/share/qemu")),
        ("-L", format!("{debian}/usr/share/seabios")),
        ("-machine", "q35,memory-backend=memory".into()),
        ("-object", format!("memory-backend-memfd,id=memory,size={MEMORY},share=on")),
        // With two CPUs, QEMU dies under a few dozen nested guests.
        ("-accel", "tcg,thread=single".into()),
        ("-smp", "1".into()),
        ("-cpu", "max".into()),
        ("-kernel", kernel.display().to_string()),
        (
            "-append",
            format!(
                "console=ttyS0 quiet panic=-1 root=host rootfstype=virtiofs rw init={dir}/init"
            ),
        ),
        ("-chardev", format!("socket,id=files,path={dir}/files")),
        ("-device", "vhost-user-fs-pci,chardev=files,tag=host".into()),
        ("-drive", format!("file={dir}/disk,format=raw,if=virtio,discard=unmap")),
        ("-serial", format!("file:{dir}/console")),
        ("-device", "virtio-serial-pci".into()),
        ("-chardev", "file,id=output,path=/dev/stdout,append=on".into()),
        ("-device", "virtserialport,chardev=output,nr=1".into()),
        ("-chardev", "file,id=errors,path=/dev/stderr,append=on".into()),
        ("-device", "virtserialport,chardev=errors,nr=2".into()),
        ("-display", "none".into()),
    ];
    for (name, value) in options {
        qemu.args([name, &value]);
    }
    qemu.args(["-nodefaults", "-no-reboot"])
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    qemu
}

/// Runs a program of the extracted packages, as root, with their libraries and not this machine's.
fn debian_program(machine: &Machine, debian: &Path, program: &str) -> Command {
    let libraries = debian.join("usr/lib/x86_64-linux-gnu");
    let modules = format!("QEMU_MODULE_DIR={}/qemu", libraries.display());
    let loader = machine.as_root([modules]).arg(libraries.join("ld-linux-x86-64.so.2"));
    loader.arg("--library-path").arg(&libraries).arg(debian.join(program)).into()
}
