//! `hearth serve`: a control plane and an agent in one process, joined in memory.

mod reload;

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::FutureExt;
use hearth_control_plane::{ControlPlane, FIRST_ACCOUNT, Setup, Store};
use hearth_protocol::SealKey;
use hearth_vmm_agent::{Agent, AgentSetup, EngineKind, listen_for_endpoints};
use object_store::local::LocalFileSystem;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio::signal::unix::SignalKind;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt;
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::prelude::*;

use self::reload::Reloader;
use crate::host::data_dir::{DataDir, DataDirArgs, ForClients, Temporary};
use crate::host::{self, EngineArgs, config, trust};
use crate::terminal;

const GUEST_INIT: &[u8] = include_bytes!(env!("GUEST_INIT"));
/// For the last states to reach the database. If they do not, the next start reports them again.
const LAST_WORDS: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    data_dir: DataDirArgs,
    /// The address of the API. Beyond loopback it speaks TLS, which takes endpoint_domain
    #[arg(long, default_value = "127.0.0.1:9400", value_name = "ADDRESS")]
    listen: SocketAddr,
    #[command(flatten)]
    engine: EngineArgs,
    /// A TOML file of settings
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// `debug` adds a line for each step of a launch, a wake and a request
    #[arg(long, env = "HEARTH_LOG", default_value_t = Level::INFO, value_name = "LEVEL")]
    log_level: Level,
    /// Only say whether it would accept its settings, its data folder and this host
    #[arg(long)]
    check: bool,
    /// Serves one `hearth dev` on free ports, until standard input ends, and leaves nothing.
    /// It prints its settings as JSON in place of the ready line
    #[arg(long, hide = true, conflicts_with_all = ["data_dir", "listen", "log_level"])]
    for_dev: bool,
}

pub(crate) fn run(mut args: Args) -> Result<()> {
    host::require_root("serve", "make guests' networks and cgroups")?;
    let temporary = args.for_dev.then(Temporary::new).transpose()?;
    if let Some(temporary) = &temporary {
        (args.data_dir, args.log_level) = (temporary.args(), Level::WARN);
        args.listen.set_port(0);
    }
    // Libraries log what clients do wrong, and those clients are told themselves.
    let ours = Targets::new().with_target("hearth", args.log_level);
    let log = fmt::layer().with_writer(io::stderr).with_target(false).log_internal_errors(false);
    // Each step's span then gives its time as it closes.
    let spans = if args.log_level >= Level::DEBUG { FmtSpan::CLOSE } else { FmtSpan::NONE };
    tracing_subscriber::registry().with(log.with_span_events(spans)).with(ours).init();
    // Each microVM takes a dozen descriptors, and each connection one.
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;
    tokio::runtime::Runtime::new()?.block_on(serve(args))
}

async fn serve(args: Args) -> Result<()> {
    let (signal, mut reloader) =
        (terminal::signals([SignalKind::terminate(), SignalKind::interrupt()])?, Reloader::new()?);
    // All that can refuse a start comes before anything is made.
    let (mut data_dir, runtime) = (args.data_dir.locate()?, args.engine.runtime()?);
    let mut config = config::read(args.config.as_deref())?;
    let engine = choose_engine(&args.engine, &data_dir)?;
    let vital = runtime.checks(engine).into_iter().filter(|check| check.is_vital);
    let problems: Vec<_> = vital.filter_map(|check| check.problem).collect();
    ensure!(problems.is_empty(), "this host cannot run {engine} yet:\n  {}", problems.join("\n  "));
    let domain = config.plane.endpoint_domain.clone();
    let api_host = domain
        .as_ref()
        .filter(|_| !args.listen.ip().is_loopback())
        .map(|domain| format!("api.{domain}"));
    ensure!(
        args.listen.ip().is_loopback() || api_host.is_some(),
        "beyond loopback the API needs TLS; set `endpoint_domain` in a file for --config"
    );
    config.agent.check()?;
    let (port, is_local) =
        (if args.for_dev { 0 } else { config.plane.endpoint_port }, domain.is_none());
    if args.check {
        if reloader.held_port.is_some_and(|held| held != port) {
            listen_for_endpoints(port, is_local)?;
        }
        return Ok(());
    }
    let (for_api, for_endpoints) = (args.listen.to_string(), format!("{port} {is_local}"));
    reloader.keep_only([&for_api, &for_endpoints]);
    let api_listener = reloader.listener(for_api, listen_for_api(args.listen)).await?;
    let listener =
        reloader.listener(for_endpoints, async { listen_for_endpoints(port, is_local) }).await?;
    config.plane.endpoint_port = listener.local_addr()?.port();
    let _claim = data_dir.claim(engine)?;
    let is_last = reloader.is_last;
    let mut stop = pin!(async {
        match args.for_dev {
            _ if is_last => {}
            // Ctrl-C reaches us too, while the session still needs us to clear up.
            true => drop(tokio::io::copy(&mut tokio::io::stdin(), &mut tokio::io::sink()).await),
            false => signal.await,
        }
    });

    let store = Store::open_sqlite(&data_dir.database()).await?;
    config.plane.first_account = store.first_account().await?;
    let seal_key = SealKey::derive(&store.token_secrets().await?.0);
    let blobs =
        Arc::new(LocalFileSystem::new_with_prefix(data_dir.open_blobs()?)?.with_fsync(true));
    let agent = Agent::start(AgentSetup {
        dir: data_dir.agent(),
        config: config.agent,
        listener,
        engine,
        runtime,
        guest_init: GUEST_INIT,
        seal_key: seal_key.clone(),
        artifacts: blobs.clone(),
    });
    let agent = Arc::new(agent.await?);

    let serve_until_stopped = async {
        let setup = Setup {
            config: config.plane,
            store: store.clone(),
            blobs,
            host: agent.clone(),
            seal_key,
        };
        let plane = ControlPlane::start(setup).await?;
        agent.connect(plane.uplink());

        let (address, authority) = (api_listener.local_addr()?, agent.certificates().authority());
        let url = api_host.as_ref().map_or(format!("http://{address}"), |host| {
            format!("https://{host}:{}", address.port())
        });
        let trust = trust::publish(data_dir.path(), authority)?;
        let clients = ForClients { url: url.clone(), trust, authority: authority.into() };
        data_dir.write_for_clients(&clients)?;
        data_dir.take_ballast();
        // After a reload, whoever read the first line may be gone.
        let _ = terminal::print(match args.for_dev {
            true => {
                serde_json::to_string(&clients.settings(store.newest_key(FIRST_ACCOUNT).await?))?
            }
            false => format!("hearth ready on {url}, engine {engine}"),
        });
        anyhow::Ok(tokio::select! {
            () = plane.serve(api_listener, api_host.map(|_| agent.certificates().api_acceptor())) => Next::Stop,
            () = &mut stop => Next::Stop,
            () = reloader.wanted(port), if !args.for_dev => Next::Reload,
        })
    };
    let next = serve_until_stopped.await;
    // After a failure too, since the agent may be running microVMs by now.
    let ended = if matches!(next, Ok(Next::Stop)) {
        tracing::info!("stopping; running microVMs are suspended until the next start");
        agent.stop().await
    } else {
        tracing::info!("leaving; running microVMs run on");
        agent.leave().await
    };
    let _ = tokio::time::timeout(LAST_WORDS, agent.heard()).await;
    match next? {
        Next::Stop => ended,
        Next::Reload => reloader.reload(stop.now_or_never().is_some()),
    }
}

enum Next {
    Stop,
    Reload,
}

/// A data folder keeps its first engine, so that isolation never weakens unnoticed.
fn choose_engine(args: &EngineArgs, data_dir: &DataDir) -> Result<EngineKind> {
    match (data_dir.engine()?, args.named()) {
        (Some(stored), Some(named)) if stored != named => bail!(
            "{} holds snapshots for {stored}; use --engine {stored}, or another --data-dir for {named}",
            data_dir.path().display()
        ),
        (stored, _) => Ok(stored.unwrap_or_else(|| args.engine())),
    }
}

async fn listen_for_api(address: SocketAddr) -> Result<TcpListener> {
    match TcpListener::bind(address).await {
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
            bail!(
                "{address} is in use. Stop what listens there (`ss -ltnp` names it), or choose another with --listen"
            )
        }
        listener => listener.with_context(|| format!("listening on {address}")),
    }
}
