//! A PostgreSQL for the store's unit tests. It listens on a socket in its own folder alone.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use xshell::cmd;

use crate::machine::Machine;
use crate::tools;

/// Dropping it stops the server.
pub(crate) struct Postgres {
    server: Child,
    dir: TempDir,
}

impl Postgres {
    pub(crate) fn start(machine: &Machine) -> Result<Self> {
        let (programs, dir) = (tools::stores(machine)?, TempDir::new()?);
        let script = cmd!(machine.sh, "sh e2e/fixtures/postgres.sh {programs}").arg(dir.path());
        let mut server =
            Command::from(script).args(["-h", "", "-F"]).stderr(Stdio::piped()).spawn()?;
        let mut log = BufReader::new(server.stderr.take().context("it has no log")?)
            .lines()
            .map_while(Result::ok);
        let mut said = Vec::new();
        let ready = log.find(|line| {
            said.push(line.clone());
            line.contains("ready to accept connections")
        });
        ready.with_context(|| format!("PostgreSQL did not start:\n{}", said.join("\n")))?;
        std::thread::spawn(|| log.for_each(drop));
        Ok(Self { server, dir })
    }

    pub(crate) fn url(&self) -> String {
        format!("postgres://hearth@localhost/postgres?host={}", self.dir.path().display())
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        let _ = kill_process(Pid::from_child(&self.server), Signal::INT);
        let _ = self.server.wait();
    }
}
