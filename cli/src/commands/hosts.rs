//! `hearth host`

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use hearth_control_plane::{HostRecord, HostState, HostSummary, Store};
use hearth_protocol::{HostId, Timestamp};
use serde::Serialize;

use crate::host::config;
use crate::terminal::{self, Format};

const POLL: Duration = Duration::from_millis(250);
/// Until every control plane knows of a drain, and places nothing more there.
const SPREAD: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A control plane's settings
    #[arg(long, global = true, env = "HEARTH_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// List the hosts
    Ls(Format),
    /// Move a host's microVMs to the others, and place no more there. Returns when it is empty
    Drain {
        /// Its name or ID
        host: String,
        /// Have it take microVMs again
        #[arg(long)]
        undo: bool,
    },
    /// Remove a host for good
    Rm {
        /// Its name or ID
        host: String,
        /// Even if that ends microVMs, or loses state that only it has
        #[arg(long)]
        force: bool,
    },
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Listed {
    name: String,
    host_id: HostId,
    state: &'static str,
    address: Option<String>,
    microvms: u32,
    /// Those that would not outlast the host.
    not_uploaded: u32,
    free_mib: Option<u64>,
    seen_at: Timestamp,
}

pub(crate) async fn run(Args { config, command }: Args) -> Result<()> {
    let store = config::read(config.as_deref())?.cluster.open_store().await?;
    match command {
        Command::Ls(format) => list(&store, format).await,
        Command::Drain { host, undo: true } => {
            store.set_draining(find(&store, &host).await?.record.id, false).await
        }
        Command::Drain { host, undo: false } => drain(&store, &host).await,
        Command::Rm { host: named, force } => {
            let host = find(&store, &named).await?;
            let is_open = host.record.is_heard() && !host.record.is_draining;
            ensure!(force || !is_open, "{named} is up; drain it first, or add --force");
            if let Some(what) = belongings(&host, host.unpublished).filter(|_| !force) {
                bail!("only {named} has {what}; drain it first, or add --force to lose them");
            }
            store.remove_host(host.record.id).await
        }
    }
}

async fn list(store: &Store, format: Format) -> Result<()> {
    let listed = |HostSummary { record, microvms, unpublished, .. }| Listed {
        name: record.name(),
        host_id: record.id,
        state: state(&record, microvms),
        address: record.greeting.map(|it| it.address),
        microvms,
        not_uploaded: unpublished,
        free_mib: record.load.map(|it| it.free_mib),
        seen_at: record.seen_at,
    };
    let mut hosts = Vec::from_iter(store.host_summaries().await?.into_iter().map(listed));
    hosts.sort_by(|one, other| one.name.cmp(&other.name));
    if format.json {
        return terminal::print_json(&hosts);
    }
    let rows = hosts.into_iter().map(|it| {
        let free = it.free_mib.map(|mib| format!("{mib} MiB")).unwrap_or_default();
        let [microvms, not_uploaded] =
            [it.microvms, it.not_uploaded].map(|count| count.to_string());
        [
            it.name,
            it.state.into(),
            microvms,
            not_uploaded,
            free,
            it.address.unwrap_or_default(),
            it.host_id.to_string(),
        ]
    });
    terminal::print_table(
        ["NAME", "STATE", "MICROVMS", "NOT UPLOADED", "FREE", "ADDRESS", "ID"],
        rows,
    )
}

fn state(host: &HostRecord, microvms: u32) -> &'static str {
    match (host.state, host.is_heard(), host.is_draining) {
        (HostState::Lost | HostState::Removed, ..) => "LOST",
        (_, false, _) => "SILENT",
        (.., true) if microvms > 0 => "DRAINING",
        (.., true) => "DRAINED",
        _ => "UP",
    }
}

/// The control planes do the work, and go on if this is interrupted.
async fn drain(store: &Store, named: &str) -> Result<()> {
    let id = find(store, named).await?.record.id;
    store.set_draining(id, true).await?;
    tokio::time::sleep(SPREAD).await;
    let mut said = String::new();
    loop {
        let host = find(store, &id.to_string()).await?;
        let Some(left) = belongings(&host, host.microvms) else { return Ok(()) };
        ensure!(host.record.is_draining, "the drain has been undone");
        ensure!(
            host.record.state == HostState::Up || host.unpublished == 0,
            "{named} is lost, with {left}; bring it back, or remove it with --force"
        );
        let obstacle =
            host.record.obstacle.map(|it| format!(". Held up by {it}")).unwrap_or_default();
        let news = format!("{named} still has {left}{obstacle}");
        if news != said {
            terminal::say(&news);
            said = news;
        }
        tokio::time::sleep(POLL).await;
    }
}

fn belongings(host: &HostSummary, microvms: u32) -> Option<String> {
    let images = host.record.load.map_or(0, |it| it.unshipped_images);
    let counts = [(microvms, "microVM"), (host.builds, "build"), (images, "image")];
    let each = counts.into_iter().filter(|it| it.0 > 0);
    let each =
        each.map(|(count, what)| format!("{count} {what}{}", if count == 1 { "" } else { "s" }));
    Some(Vec::from_iter(each).join(", ")).filter(|it| !it.is_empty())
}

async fn find(store: &Store, named: &str) -> Result<HostSummary> {
    let mut hosts = store.host_summaries().await?;
    hosts.retain(|it| it.record.name() == named || it.record.id.to_string() == named);
    match hosts.pop() {
        Some(host) if hosts.is_empty() => Ok(host),
        Some(_) => {
            bail!("several hosts are named {named:?}; give the ID that `hearth host ls` shows")
        }
        None => bail!("there is no host {named:?}"),
    }
}
