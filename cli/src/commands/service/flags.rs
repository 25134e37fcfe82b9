//! The flags that all these commands have, and those that a file makes up for its `${opt:...}`.

use std::collections::BTreeMap;
use std::ffi::OsString;

use anyhow::{Context, Result, bail, ensure};
use clap::error::{ContextKind, ErrorKind};
use hearth_serverless::{Options, Refresh, Service};
use serde::Deserialize;
use serde_json::Value;

const COMMANDS: [&str; 8] =
    ["deploy", "info", "remove", "package", "prune", "invoke", "logs", "dev"];
/// The Framework has these for functions.
const FOR_FUNCTIONS: [&str; 7] =
    ["qualifier", "type", "raw", "context", "contextPath", "log", "json"];

/// Flags that no command declares, by name.
pub(crate) type Extra = BTreeMap<String, String>;

#[derive(clap::Args)]
#[command(next_help_heading = "For a serverless.yml")]
pub(crate) struct Common {
    /// [default: provider.stage, or dev]
    #[arg(long, short)]
    stage: Option<String>,
    /// [default: provider.region, or us-east-1]
    #[arg(long, short)]
    region: Option<String>,
    /// [default: serverless.yml]
    #[arg(long, short, value_name = "FILE")]
    config: Option<String>,
    /// A value for ${param:NAME}; may be repeated. Any other --NAME VALUE is one for ${opt:NAME}
    #[arg(long, value_name = "NAME=VALUE", value_parser = crate::commands::assignment)]
    param: Vec<(String, String)>,
    /// The profile with your own AWS credentials, which only `dev` uses
    #[arg(long, value_name = "NAME")]
    pub(super) aws_profile: Option<String>,
    /// Show build logs and stack outputs
    #[arg(long, short)]
    pub(super) verbose: bool,
    /// Standard input has a `Handover`
    #[arg(long, hide = true)]
    from_plugin: bool,
}

/// What the plugin has that we cannot get from the file.
#[derive(Default, Deserialize)]
struct Handover {
    file: Option<String>,
    configuration: Option<Value>,
    refresh: Option<Refresh>,
}

/// Exits if the arguments are wrong.
pub(crate) fn parse_with_extra<T: clap::Parser>() -> (T, Extra) {
    let (mut words, mut extra): (Vec<OsString>, _) = (std::env::args_os().collect(), Extra::new());
    let takes_extra = words.get(1).is_some_and(|command| COMMANDS.iter().any(|it| command == *it));
    loop {
        let error = match T::try_parse_from(&words) {
            Ok(parsed) => return (parsed, extra),
            Err(error) => error,
        };
        let flag = error.get(ContextKind::InvalidArg).map(ToString::to_string).unwrap_or_default();
        let is_extra =
            takes_extra && error.kind() == ErrorKind::UnknownArgument && flag.starts_with("--");
        let at =
            words.iter().position(|word| word.to_string_lossy().split('=').next() == Some(&flag));
        let Some(at) = at.filter(|_| is_extra) else { error.exit() };
        let word = words.remove(at).to_string_lossy().into_owned();
        let value = match (word.split_once('='), words.get(at)) {
            (Some((_, value)), _) => value.into(),
            (None, Some(next)) if !next.as_encoded_bytes().starts_with(b"-") => {
                words.remove(at).to_string_lossy().into()
            }
            (None, _) => "true".into(),
        };
        extra.insert(flag[2..].into(), value);
    }
}

impl Common {
    pub(super) fn read(&self, extra: Extra, sandbox: Option<&str>) -> Result<Service> {
        Service::read(&self.options(extra, sandbox)?.0)
    }

    /// Also returns the command that resolves the configuration again, if there is one.
    pub(super) fn options(
        &self,
        mut flags: Extra,
        sandbox: Option<&str>,
    ) -> Result<(Options, Option<Refresh>)> {
        match flags
            .keys()
            .map(String::as_str)
            .find(|it| ["function", "agent"].contains(it) || FOR_FUNCTIONS.contains(it))
        {
            Some("function" | "agent") if sandbox.is_some() => {
                bail!("Cannot combine --sandbox with --function or --agent.")
            }
            Some(flag) if sandbox.is_some() => bail!("--{flag} is not available with --sandbox."),
            _ => ensure!(
                !flags.contains_key("sandbox"),
                "this command acts on the whole service, and takes no --sandbox"
            ),
        }
        let Self { stage, region, config, aws_profile, .. } = self;
        let own = [
            ("stage", stage),
            ("region", region),
            ("config", config),
            ("aws-profile", aws_profile),
            ("sandbox", &sandbox.map(String::from)),
        ];
        flags.extend(
            own.into_iter().filter_map(|(name, value)| Some((name.into(), value.clone()?))),
        );
        let Handover { file, configuration, refresh } = match self.from_plugin {
            true => serde_json::from_reader(std::io::stdin().lock())
                .context("reading what the plugin has sent")?,
            false => Handover::default(),
        };
        flags.extend(file.map(|file| ("config".into(), file)));
        Ok((
            Options {
                flags,
                parameters: self.param.iter().cloned().collect(),
                resolved: configuration,
            },
            refresh,
        ))
    }
}
