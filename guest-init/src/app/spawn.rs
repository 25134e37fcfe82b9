//! Starts the main process as a container runtime would.

use std::fs::File;
use std::io::{self, PipeWriter, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use hearth_protocol::guest::{Process, User};
use rustix::fs::{Gid, Mode, Uid};
use rustix::process::{Pid, Resource, Rlimit};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use super::Freezer;

/// Docker's default capabilities, which are AWS's too.
const CAPABILITIES: CapabilitySet = CapabilitySet::from_bits_retain(0xa804_25fb);
const OPEN_FILES: Rlimit = Rlimit { current: Some(65_536), maximum: Some(65_536) };

pub(super) fn spawn(process: Process, output: PipeWriter, freezer: &Freezer) -> Result<Pid> {
    let Process { argv, env, workdir, user } = process;
    let (program, arguments) = argv.split_first().context("the command is empty")?;
    // So that the app can open `/dev/stdout` by name.
    rustix::fs::fchown(&output, Some(Uid::from_raw(user.uid)), None)?;
    rustix::process::setrlimit(Resource::Nofile, OPEN_FILES)?;
    std::env::set_current_dir(&workdir).with_context(|| format!("cannot enter {workdir:?}"))?;

    let mut command = Command::new(program);
    command.args(arguments).env_clear().env("HOME", &user.home).envs(env);
    command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
    let membership = freezer.membership()?;
    let groups: Vec<_> = user.groups.iter().copied().map(Gid::from_raw).collect();
    // SAFETY: `confine` makes system calls only. It takes no lock and allocates nothing.
    unsafe { command.pre_exec(move || confine(&user, &groups, membership.as_ref())) };

    let child = command.spawn().with_context(|| format!("cannot run {program:?}"))?;
    Ok(Pid::from_child(&child))
}

/// Runs in the child, between fork and exec.
fn confine(user: &User, groups: &[Gid], cgroup: Option<&File>) -> io::Result<()> {
    if let Some(mut cgroup) = cgroup {
        cgroup.write_all(b"0")?;
    }
    rustix::process::setsid()?;
    rustix::process::umask(Mode::from(0o022));

    let held = thread::capabilities(None)?.permitted;
    for capability in held.difference(CAPABILITIES).iter() {
        thread::remove_capability_from_bounding_set(capability)?;
    }
    let kept = held & CAPABILITIES;
    let sets =
        CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() };
    thread::set_capabilities(None, sets)?;

    thread::set_thread_groups(groups)?;
    thread::set_thread_gid(Gid::from_raw(user.gid))?;
    Ok(thread::set_thread_uid(Uid::from_raw(user.uid))?)
}
