//! The commands that work inside a microVM.

mod attach;
mod cp;
mod exec;
mod files;
mod forward;

use std::process::ExitCode;

use anyhow::{Context, Result};
use hearth_client::Client;
use hearth_protocol::inside::{Exit, Signal};
use hearth_protocol::{CommandId, MicrovmRef};
use strum::VariantArray;

use crate::terminal::{self, Format};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Run a command in a microVM, and exit as it does
    Exec(exec::Args),
    /// List a microVM's commands
    Ps {
        id: MicrovmRef,
        #[command(flatten)]
        format: Format,
    },
    /// Follow a command's output, and exit as it does
    Attach(exec::AttachArgs),
    /// Send a signal to a command's process group
    Kill {
        id: MicrovmRef,
        command: CommandId,
        /// Its name or its number
        #[arg(long, short, default_value = "TERM", value_parser = signal)]
        signal: Signal,
    },
    /// Copy a file or a folder into or out of a microVM
    Cp(cp::Args),
    /// Work with a microVM's files
    #[command(subcommand)]
    Files(files::Command),
    /// Listen on this machine, and carry TCP connections to a microVM's ports
    Forward(forward::Args),
    /// Say what a running microVM uses of its CPU, memory and disk
    Usage {
        id: MicrovmRef,
        #[command(flatten)]
        format: Format,
    },
}

pub(crate) async fn run(client: &Client, command: Command) -> Result<ExitCode> {
    match command {
        Command::Exec(args) => return Ok(attach::status(exec::run(client, args).await)),
        Command::Attach(args) => return Ok(attach::status(exec::attach(client, args).await)),
        Command::Ps { id, format } => list(client, id, format).await?,
        Command::Kill { id, command, signal } => {
            client.inside(id).await?.signal(command, signal).await?
        }
        Command::Cp(args) => cp::run(client, args).await?,
        Command::Files(command) => files::run(client, command).await?,
        Command::Forward(args) => forward::run(client, args).await?,
        Command::Usage { id, format } => usage(client, id, format).await?,
    }
    Ok(ExitCode::SUCCESS)
}

async fn list(client: &Client, id: MicrovmRef, format: Format) -> Result<()> {
    let commands = client.inside(id).await?.commands().await?;
    if format.json {
        return terminal::print_json(&commands);
    }
    let rows = commands.iter().map(|it| {
        let state = match it.exit {
            None => "running".into(),
            Some(Exit { timed_out: true, .. }) => "timed out".into(),
            Some(Exit { code, .. }) => format!("exit {code}"),
        };
        let words = files::one_line(&it.command.join(" "));
        [
            it.command_id.to_string(),
            it.pid.to_string(),
            state,
            it.started_at.rfc_3339(),
            it.output_bytes.to_string(),
            words,
        ]
    });
    terminal::print_table(["ID", "PID", "STATE", "STARTED", "OUTPUT", "COMMAND"], rows)
}

async fn usage(client: &Client, id: MicrovmRef, format: Format) -> Result<()> {
    let usage = client.inside(id).await?.usage().await?;
    if format.json {
        return terminal::print_json(&usage);
    }
    let share = |used: u64, total: u64| Some(format!("{} of {} MiB", used >> 20, total >> 20));
    terminal::print_fields([
        ("CPU", Some(format!("{:.2} s", usage.cpu_seconds))),
        ("Memory", share(usage.memory_used_bytes, usage.memory_total_bytes)),
        ("Disk", share(usage.disk_used_bytes, usage.disk_total_bytes)),
    ])
}

pub(super) fn signal(text: &str) -> Result<Signal> {
    let by_number = Signal::VARIANTS.iter().copied().find(|&it| text.parse() == Ok(it as i32));
    let by_name = text.to_ascii_uppercase().trim_start_matches("SIG").parse().ok();
    by_number.or(by_name).with_context(|| {
        format!("it must be one of {}", format!("{:?}", Signal::VARIANTS).to_uppercase())
    })
}
