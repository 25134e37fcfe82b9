//! `hearth run`

use anyhow::Result;
use clap::value_parser;
use hearth_client::Client;
use hearth_protocol::api::ManagedConnector::{HttpIngress, ShellIngress};
use hearth_protocol::api::{IdlePolicy, MicrovmState, RunMicrovm};

use crate::terminal;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The image's name or ARN
    image: String,
    /// Its version [default: the newest active one]
    #[arg(long, value_name = "VERSION")]
    image_version: Option<String>,
    /// Suspend it after this long without a request; the next request wakes it
    #[arg(long, default_value_t = 300, value_name = "SECONDS", value_parser = value_parser!(u32).range(1..))]
    idle: u32,
    /// Terminate it after it has been suspended this long for being idle
    #[arg(long, default_value_t = 28_800, value_name = "SECONDS")]
    suspended: u32,
    /// Let no request wake it
    #[arg(long)]
    no_auto_resume: bool,
    /// Terminate it this long after its launch [default: 28800]
    #[arg(long, value_name = "SECONDS")]
    max_duration: Option<u32>,
    /// Text for the app's run hook
    #[arg(long, value_name = "TEXT")]
    payload: Option<String>,
    /// The ARN of its execution role
    #[arg(long, value_name = "ARN")]
    role: Option<String>,
    /// The ARN of its network connector [default: the image's]
    #[arg(long, value_name = "ARN")]
    egress: Option<String>,
}

pub(crate) async fn run(client: &Client, args: Args) -> Result<()> {
    let launch = RunMicrovm {
        image_identifier: args.image,
        image_version: args.image_version,
        idle_policy: Some(IdlePolicy {
            max_idle_duration_seconds: args.idle,
            suspended_duration_seconds: args.suspended,
            auto_resume_enabled: !args.no_auto_resume,
        }),
        maximum_duration_in_seconds: args.max_duration,
        run_hook_payload: args.payload.map(Into::into),
        execution_role_arn: args.role,
        ingress_network_connectors: Some(
            [HttpIngress, ShellIngress].map(|it| it.arn(client.region())).into(),
        ),
        egress_network_connectors: args.egress.map(|arn| vec![arn]),
        ..RunMicrovm::default()
    };
    let id = client.run(&launch).await?.summary.microvm_id;
    client.wait_for(id, &[MicrovmState::Running, MicrovmState::Suspended]).await?;
    Ok(terminal::print(id)?)
}
