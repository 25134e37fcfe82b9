//! `hearth dev`, and the server that it starts when none is named.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use hearth_client::{Client, Settings, settings};
use hearth_serverless::{DEV_PORT, Dev, DevOptions};

use super::{Common, Extra};
use crate::block_on;
use crate::terminal::{self, say};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// It can be left out if there is only one
    #[arg(long, value_name = "NAME")]
    sandbox: Option<String>,
    /// The port of the local API
    #[arg(long, short, default_value_t = DEV_PORT)]
    port: u16,
    /// Give microVMs your own AWS credentials, and not those of the execution role
    #[arg(long)]
    no_assume_role: bool,
    /// The Framework has other modes, for functions and agents
    #[arg(long, short, hide = true, value_parser = ["sandboxes"])]
    mode: Option<String>,
    #[command(flatten)]
    common: Common,
}

/// It stops, and removes all that it has, when its input is closed: also if we are killed.
struct OwnServer(Child);

pub(super) fn run(args: Args, extra: Extra) -> Result<()> {
    let Args { sandbox, port, no_assume_role, common, .. } = args;
    let named = Settings::from_env().ok();
    // Those of `hearth env` would hide the developer's own credentials, and send STS's calls to Hearth.
    let keys = [settings::KEY_ID, settings::SECRET]
        .into_iter()
        .filter(|_| named.is_some() || common.aws_profile.is_some());
    for name in keys.chain(named.as_ref().map(|_| settings::URL)) {
        // SAFETY: no other thread has been started yet.
        unsafe { std::env::remove_var(name) };
    }
    let (service, refresh) = common.options(extra, sandbox.as_deref())?;
    let dev = Dev::open(DevOptions {
        service,
        refresh,
        sandbox,
        port,
        assumes_role: !no_assume_role,
        verbose: common.verbose,
    })?;
    let (settings, _server) = match named {
        Some(settings) => (settings, None),
        None => OwnServer::start().map(|(settings, server)| (settings, Some(server)))?,
    };
    block_on(async { dev.run(&Client::new(settings)?, terminal::stop_signal()?, say).await })
}

impl OwnServer {
    fn start() -> Result<(Settings, Self)> {
        let is_root = rustix::process::geteuid().is_root();
        say(&format!(
            "No server is named by `hearth env`; starting one for this session{}",
            if is_root { "" } else { ", with sudo" }
        ));
        let kept = std::env::vars()
            .filter(|(name, _)| name.starts_with("HEARTH_") && name != "HEARTH_LOG");
        let mut serve = Command::new(if is_root { "env" } else { "sudo" });
        serve
            .args((!is_root).then_some("env"))
            .env_remove("HEARTH_LOG")
            .args(kept.map(|(name, value)| format!("{name}={value}")));
        serve.arg(std::env::current_exe()?).args(["serve", "--for-dev"]);
        let mut server = Self(
            serve.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().context("running sudo")?,
        );
        let mut line = String::new();
        BufReader::new(server.0.stdout.take().context("the server has no output")?)
            .read_line(&mut line)?;
        Ok((serde_json::from_str(&line).ok().context("the server did not start")?, server))
    }
}

impl Drop for OwnServer {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}
