//! How long a microVM lasts: at its launch, as it is changed later, and through a stop.

use hearth_protocol::Timestamp;
use hearth_protocol::api::{
    Amendment, DEFAULT_DURATION_SECONDS, Details, KeepAlive, Launch, Lifetime, UpdateLifetime,
};
use hearth_protocol::host::Job;

use super::Plane;
use super::microvms::OnMicrovm;
use crate::Caller;
use crate::error::{Result, invalid};

pub(super) fn first(plane: &Plane, launch: &Launch) -> Result<Lifetime> {
    let (asked, longest_seconds) =
        (launch.run.maximum_duration_in_seconds, plane.config.longest_term_seconds);
    check_duration(asked, longest_seconds)?;
    let (usual, now) =
        (DEFAULT_DURATION_SECONDS.min(longest_seconds.unwrap_or(u32::MAX)), Timestamp::now());
    let lifetime = Lifetime {
        idle_policy: launch.run.idle_policy,
        busy_cpu_percent: launch.busy_cpu_percent.filter(|&it| it > 0),
        at_deadline: launch.at_deadline.unwrap_or_default(),
        duration_seconds: asked.unwrap_or(usual),
        longest_seconds,
        term_began_at: now,
        deadline: now,
    };
    Ok(lifetime.in_new_term(now))
}

pub(crate) async fn keep_alive(
    plane: Plane,
    caller: Caller,
    input: OnMicrovm<KeepAlive>,
) -> Result<Details> {
    input.work(&plane, &caller, Job::Amend(Amendment::KeepAlive(input.rest))).await
}

pub(crate) async fn update(
    plane: Plane,
    caller: Caller,
    input: OnMicrovm<UpdateLifetime>,
) -> Result<Details> {
    let longest_seconds = input.find(&plane, &caller).await?.lifetime.longest_seconds;
    check_duration(input.rest.maximum_duration_in_seconds, longest_seconds)?;
    input.work(&plane, &caller, Job::Amend(Amendment::Update(input.rest))).await
}

pub(crate) async fn stop(plane: Plane, caller: Caller, input: OnMicrovm) -> Result<Details> {
    input.work(&plane, &caller, Job::Stop).await
}

fn check_duration(asked: Option<u32>, longest: Option<u32>) -> Result<()> {
    match asked.zip(longest) {
        Some((asked, longest)) if asked > longest => Err(invalid(format!(
            "maximumDurationInSeconds is {asked}, and the server's max_duration_seconds allows {longest}."
        ))),
        _ => Ok(()),
    }
}
