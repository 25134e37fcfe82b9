//! What the three servers have in common.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt;
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::prelude::*;

#[derive(clap::Args)]
pub(super) struct DaemonArgs {
    /// A TOML file of settings
    #[arg(long, env = "HEARTH_CONFIG", value_name = "FILE")]
    pub(super) config: Option<PathBuf>,
    /// `debug` adds a line for each step of a launch, a wake and a request
    #[arg(long, env = "HEARTH_LOG", default_value_t = Level::INFO, value_name = "LEVEL")]
    pub(super) log_level: Level,
}

pub(super) fn run(log_level: Level, server: impl Future<Output = Result<()>>) -> Result<()> {
    // Libraries log what clients do wrong, and those clients are told themselves.
    let ours = Targets::new().with_target("hearth", log_level);
    let log = fmt::layer().with_writer(io::stderr).with_target(false).log_internal_errors(false);
    // Each step's span then gives its time as it closes.
    let spans = if log_level >= Level::DEBUG { FmtSpan::CLOSE } else { FmtSpan::NONE };
    tracing_subscriber::registry().with(log.with_span_events(spans)).with(ours).init();
    // Each microVM takes a dozen descriptors, and each connection one.
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;
    tokio::runtime::Runtime::new()?.block_on(server)
}

/// `option` is the one that has named the address.
pub(super) async fn listen(address: SocketAddr, option: &str) -> Result<TcpListener> {
    match TcpListener::bind(address).await {
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
            bail!(
                "{address} is in use. Stop what listens there (`ss -ltnp` names it), or choose another with {option}"
            )
        }
        listener => listener.with_context(|| format!("listening on {address}")),
    }
}

/// Beyond loopback the API has a name in the domain, and TLS.
pub(super) fn api_url(address: SocketAddr, domain: Option<&str>) -> String {
    match domain.filter(|_| !address.ip().is_loopback()) {
        Some(domain) => format!("https://api.{domain}:{}", address.port()),
        None => format!("http://{address}"),
    }
}
