//! `hearth show`

use anyhow::Result;
use hearth_client::Client;
use hearth_protocol::MicrovmRef;
use hearth_protocol::api::{AtDeadline, Details, MicrovmState};

use crate::terminal::{self, Format, last_part};

#[derive(clap::Args)]
pub(crate) struct Args {
    id: MicrovmRef,
    #[command(flatten)]
    format: Format,
}

pub(crate) async fn run(client: &Client, args: Args) -> Result<()> {
    let details = client.details(args.id).await?;
    if args.format.json {
        return terminal::print_json(&details);
    }
    let Details {
        microvm,
        name,
        tags,
        deadline,
        at_deadline,
        busy_cpu_percent,
        allowed_egress,
        forked_from,
        checkpoints,
        host,
        uploaded,
    } = details;
    let joined = |items: Vec<String>| Some(items.join(", ")).filter(|it| !it.is_empty());
    let names =
        |arns: &[String]| arns.iter().map(|arn| last_part(arn)).collect::<Vec<_>>().join(", ");
    let idle = microvm.idle_policy.map(|policy| {
        let wakes = if policy.auto_resume_enabled {
            "wakes on a request"
        } else {
            "wakes only when resumed"
        };
        let busy = busy_cpu_percent.map(|it| format!(" below {it}% of a CPU")).unwrap_or_default();
        let later = match (at_deadline, policy.suspended_duration_seconds) {
            (AtDeadline::Terminate, seconds) => format!(", ends {seconds} s later"),
            (AtDeadline::Stop, seconds) => format!(", stops {seconds} s later"),
            (AtDeadline::Suspend, _) => String::new(),
        };
        format!("suspends after {} s{busy}, {wakes}{later}", policy.max_idle_duration_seconds)
    });
    let summary = &microvm.summary;
    let is_at_rest = matches!(summary.state, MicrovmState::Suspended | MicrovmState::Stopped);
    let upload = if uploaded {
        "done; it can wake on any host"
    } else {
        "not done; its state is on its host alone"
    };
    let upload = (is_at_rest && host.is_some()).then(|| upload.into());
    terminal::print_fields([
        ("ID", Some(summary.microvm_id.to_string())),
        ("Name", name),
        ("State", Some(summary.state.to_string())),
        ("Reason", microvm.state_reason),
        ("Host", host),
        ("Upload", upload),
        ("Image", Some(format!("{} {}", last_part(&summary.image_arn), summary.image_version))),
        ("Endpoint", Some(format!("https://{}/", microvm.endpoint))),
        ("Started", Some(summary.started_at.rfc_3339())),
        ("Terminated", microvm.terminated_at.map(|at| at.rfc_3339())),
        (
            "Deadline",
            microvm
                .terminated_at
                .is_none()
                .then(|| format!("{at_deadline} at {}", deadline.rfc_3339())),
        ),
        ("When idle", idle),
        ("Ingress", Some(names(&microvm.ingress_network_connectors))),
        ("Egress", Some(names(&microvm.egress_network_connectors))),
        (
            "Allowed",
            allowed_egress.map(|it| {
                joined(it.0.into_iter().map(Into::into).collect()).unwrap_or("none".into())
            }),
        ),
        ("Role", microvm.execution_role_arn),
        ("Tags", joined(tags.iter().map(|(key, value)| format!("{key}={value}")).collect())),
        ("Forked from", forked_from.map(|it| it.to_string())),
        ("Checkpoints", joined(checkpoints.into_iter().map(|it| it.name).collect())),
    ])
}
