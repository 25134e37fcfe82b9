//! `hearth image build`

use std::time::Instant;

use anyhow::{Context, Result};
use hearth_client::Client;
use hearth_protocol::api::{BuildOptions, BuildSpec, Hook, Hooks, Resources};
use hearth_protocol::{ImageName, ImageVersion};

use super::options::Options;
use super::source;
use crate::commands::allow::Allow;
use crate::commands::assignment;
use crate::terminal;

#[derive(clap::Args)]
pub(crate) struct Args {
    name: ImageName,
    /// A folder with a Dockerfile, an archive of one, or the s3:// URI of a zip. Or a ready-made
    /// image: its name and tag in a registry, an OCI layout, or a file from `docker save`
    source: String,
    /// The baseline memory: 512, 1024, 2048, 4096 or 8192 [default: 2048]
    #[arg(long, value_name = "MIB")]
    memory: Option<i32>,
    /// A variable for the app; may be repeated
    #[arg(long, short, value_name = "NAME=VALUE", value_parser = assignment)]
    env: Vec<(String, String)>,
    /// The hooks that the app serves, of ready, validate, run, suspend, resume and terminate.
    /// Each may have a timeout in seconds, as in run=10
    #[arg(long, value_delimiter = ',', value_name = "HOOKS", value_parser = hook)]
    hooks: Vec<(Hook, Option<u32>)>,
    /// The port on which it serves them
    #[arg(long, default_value_t = 9000, value_name = "PORT", requires = "hooks")]
    hook_port: u16,
    /// Give the app all of root's capabilities in its guest
    #[arg(long)]
    all_capabilities: bool,
    /// The ARN of the network connector for the build, and by default for its microVMs
    #[arg(long, value_name = "ARN")]
    egress: Option<String>,
    /// Where the build may connect to, as for `hearth run`. Its microVMs do not inherit it
    #[arg(long, value_name = "PLACES", default_value = "all")]
    allow: Allow,
    /// Start the app in each microVM, and not before the snapshot, so that no two share its secrets
    #[arg(long)]
    start_after_restore: bool,
    #[command(flatten)]
    options: Options,
}

pub(crate) async fn run(client: &Client, args: Args) -> Result<()> {
    let started = Instant::now();
    let options = BuildOptions {
        allowed_egress: args.allow.0,
        start_after_restore: args.start_after_restore,
        ..args.options.read(args.source.as_ref())?
    };
    let uri = source::artifact(client, &args.source, options.dockerfile.as_deref()).await?;
    let mut hooks = Hooks { port: Some(args.hook_port), ..Hooks::default() };
    for &(hook, timeout) in &args.hooks {
        hooks.enable(hook, timeout);
    }
    let spec = BuildSpec {
        resources: args.memory.map(|minimum_memory_mib| vec![Resources { minimum_memory_mib }]),
        environment_variables: Some(args.env.into_iter().collect()),
        hooks: (!args.hooks.is_empty()).then_some(hooks),
        additional_os_capabilities: args.all_capabilities.then(|| vec!["ALL".into()]),
        egress_network_connectors: args.egress.map(|arn| vec![arn]),
        ..client.build_spec(uri)
    };
    let version = client.start_build(&args.name, spec, options).await?;
    see_through(client, &args.name, version, started).await
}

/// Shows a build's log, and fails if the build does. An interrupt cancels it.
pub(crate) async fn see_through(
    client: &Client,
    name: &ImageName,
    version: ImageVersion,
    started: Instant,
) -> Result<()> {
    tokio::select! {
        followed = client.build_log(name, version).follow(terminal::say) => followed?,
        () = terminal::stop_signal()? => client.cancel_builds(name).await?,
    }
    client.built(name, version).await?;
    terminal::say(&format!(
        "Built {name} version {version} in {:.2} s",
        started.elapsed().as_secs_f32()
    ));
    Ok(())
}

fn hook(text: &str) -> Result<(Hook, Option<u32>)> {
    let (name, timeout) = text.split_once('=').map_or((text, None), |(name, it)| (name, Some(it)));
    let hook = name
        .parse()
        .ok()
        .context("the hooks are ready, validate, run, suspend, resume and terminate")?;
    Ok((hook, timeout.map(str::parse).transpose()?))
}
