//! `hearth show`

use anyhow::Result;
use hearth_client::Client;
use hearth_protocol::MicrovmId;

use crate::terminal::{self, Format, last_part};

#[derive(clap::Args)]
pub(crate) struct Args {
    id: MicrovmId,
    #[command(flatten)]
    format: Format,
}

pub(crate) async fn run(client: &Client, args: Args) -> Result<()> {
    let microvm = client.microvm(args.id).await?;
    if args.format.json {
        return terminal::print_json(&microvm);
    }
    let names =
        |arns: &[String]| arns.iter().map(|arn| last_part(arn)).collect::<Vec<_>>().join(", ");
    let idle = microvm.idle_policy.map(|policy| {
        let wakes = if policy.auto_resume_enabled {
            "wakes on a request"
        } else {
            "wakes only when resumed"
        };
        format!(
            "suspends after {} s, {wakes}, ends {} s later",
            policy.max_idle_duration_seconds, policy.suspended_duration_seconds
        )
    });
    let summary = &microvm.summary;
    terminal::print_fields([
        ("ID", Some(summary.microvm_id.to_string())),
        ("State", Some(summary.state.to_string())),
        ("Reason", microvm.state_reason),
        ("Image", Some(format!("{} {}", last_part(&summary.image_arn), summary.image_version))),
        ("Endpoint", Some(format!("https://{}/", microvm.endpoint))),
        ("Started", Some(summary.started_at.rfc_3339())),
        ("Terminated", microvm.terminated_at.map(|at| at.rfc_3339())),
        ("Lifetime", Some(format!("{} s at most", microvm.maximum_duration_in_seconds))),
        ("When idle", idle),
        ("Ingress", Some(names(&microvm.ingress_network_connectors))),
        ("Egress", Some(names(&microvm.egress_network_connectors))),
        ("Role", microvm.execution_role_arn),
    ])
}
