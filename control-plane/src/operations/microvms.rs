//! MicroVMs: reading them back, and passing changes of state on to their host.

use hearth_protocol::api::{Details, Empty, Microvm, MicrovmState, MicrovmSummary, Page};
use hearth_protocol::host::{Change, Job, Order, Placement, Refusal};
use hearth_protocol::{ImageVersion, MicrovmId};
use serde::Deserialize;

use super::Plane;
use super::paging::Paging;
use crate::Caller;
use crate::error::{Error, Result, invalid, not_found};
use crate::store::{MicrovmFilter, MicrovmRecord};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct OnMicrovm<T = ()> {
    /// Its ID, or its name.
    microvm_identifier: String,
    #[serde(flatten)]
    pub(super) rest: T,
}

impl<T> OnMicrovm<T> {
    pub(super) async fn find(&self, plane: &Plane, caller: &Caller) -> Result<MicrovmRecord> {
        let found = match self.microvm_identifier.parse() {
            Ok(id) => plane.store.microvm(caller.account, id).await?,
            Err(_) => plane.store.microvm_named(caller.account, &self.microvm_identifier).await?,
        };
        found.ok_or_else(|| not_found(format!("MicroVM not found: {}", self.microvm_identifier)))
    }

    /// Returns when the host has done the job, with the microVM as it then is.
    pub(super) async fn work(&self, plane: &Plane, caller: &Caller, job: Job) -> Result<Details> {
        let placement = self.find(plane, caller).await?.placement;
        submit(plane, placement, Order::Work { placement, job }).await?;
        let record = plane.store.microvm(caller.account, placement.microvm).await?;
        Ok(details(caller, record.ok_or_else(|| ended(placement.microvm))?))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ListMicrovms {
    image_identifier: Option<String>,
    image_version: Option<String>,
    tag_key: Option<String>,
    tag_value: Option<String>,
    #[serde(flatten)]
    paging: Paging,
}

#[derive(Deserialize)]
pub(crate) struct Wanted {
    change: Change,
}

pub(crate) async fn get(plane: Plane, caller: Caller, input: OnMicrovm) -> Result<Microvm> {
    get_details(plane, caller, input).await.map(as_on_aws)
}

pub(crate) async fn get_details(plane: Plane, caller: Caller, input: OnMicrovm) -> Result<Details> {
    plane.catch_up().await;
    Ok(details(&caller, input.find(&plane, &caller).await?))
}

pub(crate) async fn list(
    plane: Plane,
    caller: Caller,
    input: ListMicrovms,
) -> Result<Page<MicrovmSummary>> {
    Ok(list_details(plane, caller, input).await?.map(|it| as_on_aws(it).summary))
}

pub(crate) async fn list_details(
    plane: Plane,
    caller: Caller,
    input: ListMicrovms,
) -> Result<Page<Details>> {
    plane.catch_up().await;
    let filter = MicrovmFilter {
        image: input
            .image_identifier
            .map(|identifier| caller.image_name(&identifier))
            .transpose()?,
        // No version has the number zero, so text that is no version matches nothing.
        version: input.image_version.map(|version| version.parse().unwrap_or(ImageVersion(0))),
        tag: input.tag_key.map(|key| (key, input.tag_value.unwrap_or_default())),
        after: input.paging.after(&plane.seal_key)?,
        limit: input.paging.limit(),
    };
    let records = plane.store.microvms(caller.account, filter).await?;
    let page =
        input.paging.page(&plane.seal_key, records, |it| (it.started_at, it.placement.microvm));
    Ok(page.map(|record| details(&caller, record)))
}

pub(crate) async fn suspend(plane: Plane, caller: Caller, input: OnMicrovm) -> Result<Empty> {
    change(plane, caller, input, Change::Suspend, false).await
}

pub(crate) async fn resume(plane: Plane, caller: Caller, input: OnMicrovm) -> Result<Empty> {
    change(plane, caller, input, Change::Resume, false).await
}

pub(crate) async fn terminate(plane: Plane, caller: Caller, input: OnMicrovm) -> Result<Empty> {
    change(plane, caller, input, Change::Terminate, false).await
}

/// Hearth's own form of the three above, which answers when the change is done.
pub(crate) async fn change_and_wait(
    plane: Plane,
    caller: Caller,
    input: OnMicrovm<Wanted>,
) -> Result<Empty> {
    let wanted = input.rest.change;
    change(plane, caller, input, wanted, true).await
}

/// The host decides, since the record may lag behind.
async fn change<T>(
    plane: Plane,
    caller: Caller,
    input: OnMicrovm<T>,
    change: Change,
    wait: bool,
) -> Result<Empty> {
    let placement = input.find(&plane, &caller).await?.placement;
    submit(&plane, placement, Order::Change { placement, change, wait }).await.map(|()| Empty {})
}

pub(super) async fn submit(plane: &Plane, placement: Placement, order: Order) -> Result<()> {
    let is_to_end = matches!(order, Order::Change { change: Change::Terminate, .. });
    match plane.host.submit(order).await {
        // So that a caller who now polls for a state does not see it from the time before.
        Ok(sequence) => plane.catch_up_to(sequence).await,
        Err(Refusal::Ended) if is_to_end => {}
        Err(Refusal::Ended) => return Err(ended(placement.microvm)),
        Err(refusal) => return Err(refusal.into()),
    }
    Ok(())
}

pub(super) fn ended(id: MicrovmId) -> Error {
    invalid(format!("The MicroVM {id} has been terminated and its state cannot be changed."))
}

pub(super) fn as_on_aws(Details { mut microvm, .. }: Details) -> Microvm {
    if microvm.summary.state == MicrovmState::Stopped {
        microvm.summary.state = MicrovmState::Suspended;
    }
    microvm
}

pub(super) fn details(caller: &Caller, record: MicrovmRecord) -> Details {
    let MicrovmRecord { settings, lifetime, .. } = record;
    let microvm = Microvm {
        summary: MicrovmSummary {
            microvm_id: record.placement.microvm,
            state: record.state,
            image_arn: caller.image_arn(&record.image),
            image_version: record.version,
            started_at: record.started_at,
        },
        endpoint: record.endpoint,
        maximum_duration_in_seconds: lifetime.duration_seconds,
        execution_role_arn: settings.execution_role_arn,
        idle_policy: lifetime.idle_policy,
        terminated_at: record.terminated_at,
        state_reason: record.reason,
        ingress_network_connectors: settings
            .ingress
            .iter()
            .map(|it| it.arn(&caller.region))
            .collect(),
        egress_network_connectors: vec![settings.egress_connector],
    };
    Details {
        microvm,
        name: record.name,
        tags: record.tags,
        deadline: lifetime.deadline,
        at_deadline: lifetime.at_deadline,
        busy_cpu_percent: lifetime.busy_cpu_percent,
        allowed_egress: record.allowed_egress,
        forked_from: settings.forked_from,
        checkpoints: record.checkpoints,
    }
}
