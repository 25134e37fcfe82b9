//! `hearth run`

use anyhow::Result;
use hearth_client::Client;
use hearth_protocol::Secret;
use hearth_protocol::api::ManagedConnector::{HttpIngress, ShellIngress};
use hearth_protocol::api::{Launch, RunMicrovm};

use super::allow::{self, Allow};
use super::{assignment, lifetime, variable};
use crate::terminal;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The image's name or ARN
    image: String,
    /// Its version [default: the newest active one]
    #[arg(long, value_name = "VERSION")]
    image_version: Option<String>,
    /// A name, which stands for its ID for as long as it lives
    #[arg(long)]
    name: Option<String>,
    /// A tag; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = assignment)]
    tag: Vec<(String, String)>,
    /// A variable for its commands, which cannot be read back. A bare NAME takes its value from here
    #[arg(long, short, value_name = "NAME[=VALUE]", value_parser = variable)]
    env: Vec<(String, Secret)>,
    #[command(flatten)]
    lifetime: lifetime::Flags,
    /// Text for the app's run hook
    #[arg(long, value_name = "TEXT")]
    payload: Option<String>,
    /// The ARN of its execution role
    #[arg(long, value_name = "ARN")]
    role: Option<String>,
    /// The ARN of its network connector [default: the image's]
    #[arg(long, value_name = "ARN")]
    egress: Option<String>,
    #[arg(long, value_name = "PLACES", default_value = "all", help = allow::HELP)]
    allow: Allow,
}

pub(crate) async fn run(client: &Client, args: Args) -> Result<()> {
    let run = RunMicrovm {
        image_identifier: args.image,
        image_version: args.image_version,
        idle_policy: Some(args.lifetime.laid_over(lifetime::USUAL_POLICY)),
        maximum_duration_in_seconds: args.lifetime.max_duration,
        run_hook_payload: args.payload.map(Into::into),
        execution_role_arn: args.role,
        ingress_network_connectors: Some(
            [HttpIngress, ShellIngress].map(|it| it.arn(client.region())).into(),
        ),
        egress_network_connectors: args.egress.map(|arn| vec![arn]),
        ..RunMicrovm::default()
    };
    let launch = Launch {
        run,
        name: args.name,
        tags: Some(args.tag.into_iter().collect()),
        environment: Some(args.env.into_iter().collect()),
        at_deadline: args.lifetime.at_deadline,
        busy_cpu_percent: args.lifetime.busy_cpu,
        allowed_egress: args.allow.0,
    };
    let id = client.launch(&launch).await?.id();
    client.started(id).await?;
    Ok(terminal::print(id)?)
}
