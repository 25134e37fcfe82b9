//! `hearth keepalive` and `hearth update`, and the flags that `hearth run` shares with the latter.

use anyhow::Result;
use clap::value_parser;
use hearth_client::Client;
use hearth_protocol::MicrovmRef;
use hearth_protocol::api::{
    AtDeadline, DEFAULT_DURATION_SECONDS, Details, IdlePolicy, KeepAlive, UpdateLifetime,
};

use super::allow::{self, Allow};
use crate::terminal;

pub(crate) const USUAL_POLICY: IdlePolicy = IdlePolicy {
    max_idle_duration_seconds: 300,
    suspended_duration_seconds: DEFAULT_DURATION_SECONDS,
    auto_resume_enabled: true,
};

#[derive(clap::Args, Default, PartialEq, Eq)]
pub(crate) struct Flags {
    /// Suspend it after this long without activity [at launch: 300]
    #[arg(long, value_name = "SECONDS", value_parser = value_parser!(u32).range(1..))]
    idle: Option<u32>,
    /// Treat this long in an idle suspend as its deadline [at launch: 28800]
    #[arg(long, value_name = "SECONDS")]
    suspended: Option<u32>,
    /// Let a request wake it, as it does unless told otherwise
    #[arg(long, conflicts_with = "no_auto_resume")]
    auto_resume: bool,
    /// Let no request wake it
    #[arg(long)]
    no_auto_resume: bool,
    /// Count the use of this share of one CPU, or more, as activity; 0 counts none
    #[arg(long, value_name = "PERCENT")]
    pub(super) busy_cpu: Option<u32>,
    /// Put its deadline this long from now [at launch: 28800]
    #[arg(long, value_name = "SECONDS")]
    pub(super) max_duration: Option<u32>,
    /// What happens then [at launch: terminate]
    #[arg(long, value_name = "ACTION", value_parser = super::choice::<AtDeadline>())]
    pub(super) at_deadline: Option<AtDeadline>,
}

impl Flags {
    pub(super) fn laid_over(&self, old: IdlePolicy) -> IdlePolicy {
        IdlePolicy {
            max_idle_duration_seconds: self.idle.unwrap_or(old.max_idle_duration_seconds),
            suspended_duration_seconds: self.suspended.unwrap_or(old.suspended_duration_seconds),
            auto_resume_enabled: (old.auto_resume_enabled || self.auto_resume)
                && !self.no_auto_resume,
        }
    }
}

#[derive(clap::Args)]
pub(crate) struct UpdateArgs {
    id: MicrovmRef,
    #[command(flatten)]
    flags: Flags,
    #[arg(long, value_name = "PLACES", help = allow::HELP)]
    allow: Option<Allow>,
}

#[derive(clap::Args)]
pub(crate) struct KeepaliveArgs {
    id: MicrovmRef,
    /// How long from now it is to last at least [default: its maximum duration]
    #[arg(value_name = "SECONDS")]
    seconds: Option<u32>,
}

pub(crate) async fn update(
    client: &Client,
    UpdateArgs { id, flags, allow }: UpdateArgs,
) -> Result<()> {
    if let Some(Allow(list)) = allow {
        client.set_egress(&id, list).await?;
        if flags == Flags::default() {
            return Ok(());
        }
    }
    let mut update = UpdateLifetime {
        idle_policy: None,
        busy_cpu_percent: flags.busy_cpu,
        at_deadline: flags.at_deadline,
        maximum_duration_in_seconds: flags.max_duration,
    };
    if flags.idle.or(flags.suspended).is_some() || flags.auto_resume || flags.no_auto_resume {
        update.idle_policy =
            Some(flags.laid_over(client.microvm(&id).await?.idle_policy.unwrap_or(USUAL_POLICY)));
    }
    tell_deadline(&client.update(id, update).await?);
    Ok(())
}

pub(crate) async fn keep_alive(
    client: &Client,
    KeepaliveArgs { id, seconds }: KeepaliveArgs,
) -> Result<()> {
    tell_deadline(&client.keep_alive(id, KeepAlive { seconds }).await?);
    Ok(())
}

/// The server's cap may have made it earlier than was asked.
fn tell_deadline(details: &Details) {
    terminal::say(&format!(
        "{} is {}, and will {} at {}",
        details.id(),
        details.microvm.summary.state,
        details.at_deadline,
        details.deadline.rfc_3339()
    ));
}
