//! Starts a process as a container runtime would.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use hearth_protocol::guest::{Capabilities, Process, Role, User};
use hearth_protocol::inside::FaultCode;
use rustix::fs::{Gid, Mode, Uid};
use rustix::io::Errno;
use rustix::process::{Pid, Resource, Rlimit};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use super::Freezer;

/// Docker's default capabilities, which are AWS's too.
const CAPABILITIES: CapabilitySet = CapabilitySet::from_bits_retain(0xa804_25fb);
const OPEN_FILES: Rlimit = Rlimit { current: Some(65_536), maximum: Some(65_536) };

pub(crate) enum Attached {
    Pipes { input: Option<OwnedFd>, output: OwnedFd, error: OwnedFd },
    Terminal(OwnedFd),
}

pub(super) fn spawn(
    process: Process,
    role: Role,
    attached: Attached,
    freezer: &Freezer,
) -> Result<Pid> {
    let Process { argv, env, workdir, user } = process;
    let (program, arguments) = argv.split_first().context("the command is empty")?;
    let (input, output, error, has_terminal) = match attached {
        Attached::Pipes { input, output, error } => (input, output, error, false),
        Attached::Terminal(it) => (Some(it.try_clone()?), it.try_clone()?, it, true),
    };
    // So that the process can open `/dev/stdout` and its like by name.
    for stream in input.iter().chain([&output, &error]) {
        rustix::fs::fchown(stream, Some(Uid::from_raw(user.uid)), None)?;
    }
    rustix::process::setrlimit(Resource::Nofile, OPEN_FILES)?;
    // Or a missing folder would pass for a missing program.
    rustix::fs::stat(format!("{workdir}/."))
        .with_context(|| format!("cannot enter {workdir:?}"))?;

    let mut command = Command::new(program);
    command.args(arguments).current_dir(workdir).env_clear().env("HOME", &user.home).envs(env);
    command.stdin(input.map_or_else(Stdio::null, Stdio::from)).stdout(output).stderr(error);
    let groups = user.groups.iter().copied().map(Gid::from_raw).collect();
    let confinement =
        Confinement { cgroup: freezer.membership()?, has_terminal, role, user, groups };
    // SAFETY: `apply` makes system calls only. It takes no lock and allocates nothing.
    unsafe { command.pre_exec(move || confinement.apply()) };

    let child = command.spawn().map_err(|error| {
        let code = match Errno::from_io_error(&error) {
            Some(Errno::NOENT | Errno::NOTDIR) => FaultCode::CommandNotFound,
            Some(Errno::ACCESS | Errno::NOEXEC) => FaultCode::NotExecutable,
            _ => error.kind().into(),
        };
        code.because(format!("cannot run {program:?}: {error}"))
    })?;
    Ok(Pid::from_child(&child))
}

struct Confinement {
    cgroup: Option<File>,
    has_terminal: bool,
    role: Role,
    user: User,
    groups: Vec<Gid>,
}

impl Confinement {
    /// Runs in the child, between fork and exec.
    fn apply(&self) -> io::Result<()> {
        if let Some(mut cgroup) = self.cgroup.as_ref() {
            cgroup.write_all(b"0")?;
        }
        rustix::process::setsid()?;
        if self.has_terminal {
            // SAFETY: standard input is open, and stays so until the exec.
            rustix::process::ioctl_tiocsctty(unsafe { BorrowedFd::borrow_raw(0) })?;
        }
        rustix::process::umask(Mode::from(0o022));
        match self.role {
            Role::App(Capabilities::All) if self.cgroup.is_some() => {
                // SAFETY: only unsharing the descriptor table can break Rust's assumptions.
                unsafe { thread::unshare_unsafe(thread::UnshareFlags::NEWCGROUP) }?;
            }
            Role::App(Capabilities::All) => {}
            Role::App(Capabilities::Usual) | Role::BuildStep => drop_capabilities()?,
        }
        if self.role != Role::BuildStep {
            thread::set_no_new_privs(true)?;
        }
        thread::set_thread_groups(&self.groups)?;
        thread::set_thread_gid(Gid::from_raw(self.user.gid))?;
        Ok(thread::set_thread_uid(Uid::from_raw(self.user.uid))?)
    }
}

fn drop_capabilities() -> io::Result<()> {
    let held = thread::capabilities(None)?.permitted;
    for capability in held.difference(CAPABILITIES).iter() {
        thread::remove_capability_from_bounding_set(capability)?;
    }
    let kept = held & CAPABILITIES;
    let sets =
        CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() };
    Ok(thread::set_capabilities(None, sets)?)
}
