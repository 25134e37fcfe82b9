//! `hearth image build`

use std::fs::File;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result};
use hearth_client::{Client, zip_folder};
use hearth_images::{DOCKERFILES, Ignore};
use hearth_protocol::ImageName;
use hearth_protocol::api::{BuildSpec, Hook, Hooks, Resources};

use crate::terminal;

#[derive(clap::Args)]
pub(crate) struct Args {
    name: ImageName,
    /// A folder with a Dockerfile, a zip of one, or the s3:// URI of such a zip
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
}

pub(crate) async fn run(client: &Client, args: Args) -> Result<()> {
    let started = Instant::now();
    let uri = match args.source.starts_with("s3://") {
        true => args.source,
        false => client.upload(open(args.source.as_ref())?).await?,
    };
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
    let version = client.start_build(&args.name, spec).await?;
    let mut log = client.build_log(&args.name, version);
    while let Some(lines) = log.next(true).await? {
        lines.iter().for_each(|line| eprintln!("{}", terminal::inert(&line.text)));
    }
    client.built(&args.name, version).await?;
    eprintln!("Built {} version {version} in {:.2} s", args.name, started.elapsed().as_secs_f32());
    Ok(())
}

/// The server applies `.dockerignore` in full. Here it only spares the upload of what is surely out.
fn open(source: &Path) -> Result<File> {
    if !source.is_dir() {
        return Ok(fs_err::File::open(source)?.into());
    }
    let has_dockerfile = DOCKERFILES.iter().any(|name| source.join(name).exists());
    anyhow::ensure!(has_dockerfile, "{} has no Dockerfile", source.display());
    let ignore =
        Ignore::parse(&std::fs::read_to_string(source.join(Ignore::FILE)).unwrap_or_default())?;
    let includes = |path: &Path, is_dir: bool| {
        let is_for_builder = DOCKERFILES.iter().chain([&Ignore::FILE]).any(|&name| path == name);
        is_for_builder || !ignore.excludes(path) || (is_dir && ignore.has_exceptions())
    };
    zip_folder(source, includes).with_context(|| format!("packing {}", source.display()))
}

fn assignment(text: &str) -> Result<(String, String)> {
    let (name, value) = text.split_once('=').context("it needs the form NAME=VALUE")?;
    Ok((name.into(), value.into()))
}

fn hook(text: &str) -> Result<(Hook, Option<u32>)> {
    let (name, timeout) = text.split_once('=').map_or((text, None), |(name, it)| (name, Some(it)));
    let hook = name
        .parse()
        .ok()
        .context("the hooks are ready, validate, run, suspend, resume and terminate")?;
    Ok((hook, timeout.map(str::parse).transpose()?))
}
