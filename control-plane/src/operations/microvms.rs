//! MicroVMs: launching them, reading them back, and passing changes of state on to their host.

use std::time::Duration;

use hearth_protocol::api::ManagedConnector::{AllIngress, HttpIngress, NoIngress};
use hearth_protocol::api::{
    Empty, Hook, Microvm, MicrovmState, MicrovmSummary, Page, RunMicrovm, VersionStatus,
};
use hearth_protocol::host::{Change, Epoch, LaunchSpec, Order, Placement, Refusal, Role};
use hearth_protocol::{Endpoint, ImageVersion, MicrovmId, Timestamp};
use serde::Deserialize;
use tokio::sync::MutexGuard;

use super::paging::Paging;
use super::{Plane, logs, network, or_earlier, refuse_if_set};
use crate::error::{Result, invalid, not_found};
use crate::store::{MicrovmFilter, MicrovmRecord, MicrovmSettings};
use crate::{Caller, ControlPlane};

/// How often a random endpoint is drawn before a launch gives up. Clashes are rare.
const ENDPOINT_DRAWS: usize = 3;
const DEFAULT_MAXIMUM_DURATION_SECONDS: u32 = 8 * 3600;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct OnMicrovm<T = ()> {
    microvm_identifier: String,
    #[serde(flatten)]
    pub(super) rest: T,
}

impl<T> OnMicrovm<T> {
    pub(super) async fn find(&self, plane: &Plane, caller: &Caller) -> Result<MicrovmRecord> {
        let missing = || not_found(format!("MicroVM not found: {}", self.microvm_identifier));
        let id = self.microvm_identifier.parse().map_err(|_| missing())?;
        plane.store.microvm(caller.account, id).await?.ok_or_else(missing)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ListMicrovms {
    image_identifier: Option<String>,
    image_version: Option<String>,
    #[serde(flatten)]
    paging: Paging,
}

#[derive(Deserialize)]
pub(crate) struct Wanted {
    change: Change,
}

impl ControlPlane {
    pub(super) fn new_endpoint(&self) -> Endpoint {
        Endpoint::random(self.config.endpoint_domain.as_deref(), self.config.endpoint_port)
    }

    async fn launch_turn(&self, client_token: &str) -> MutexGuard<'_, ()> {
        let hash = blake3::hash(client_token.as_bytes());
        self.launch_turns[usize::from(hash.as_bytes()[0])].lock().await
    }
}

/// A repeat gets the first answer again, whatever has become of the microVM.
pub(crate) async fn run(plane: Plane, caller: Caller, input: RunMicrovm) -> Result<Microvm> {
    // Repeats take turns, so that none is told of a microVM that the host then refuses.
    let _turn = match &caller.client_token {
        Some(it) => Some(plane.launch_turn(&it.token).await),
        None => None,
    };
    let earlier = plane.store.earlier_microvm(caller.account, caller.client_token.as_ref());
    let record = or_earlier(launch(&plane, &caller, input).await, earlier).await?;
    Ok(describe(
        &caller,
        MicrovmRecord { state: MicrovmState::Pending, reason: None, terminated_at: None, ..record },
    ))
}

async fn launch(plane: &Plane, caller: &Caller, input: RunMicrovm) -> Result<MicrovmRecord> {
    refuse_if_set("kmsKeyIdentifier", input.kms_key_identifier)?;
    let ingress = network::ingress(input.ingress_network_connectors)?;
    let image = caller.image_name(&input.image_identifier)?;
    let inactive = || {
        not_found(format!("No active version found for MicroVM image {}", caller.image_arn(&image)))
    };
    let pinned =
        input.image_version.map(|version| version.parse()).transpose().map_err(|_| inactive())?;
    let version = plane.store.version(caller.account, &image, pinned).await?;
    let version =
        version.filter(|version| version.status == VersionStatus::Active).ok_or_else(inactive)?;
    if input.run_hook_payload.is_some()
        && !version.spec.hooks.unwrap_or_default().is_enabled(Hook::Run)
    {
        return Err(invalid(
            "The run hook must be enabled in the MicroVM image to pass the run hook payload",
        ));
    }
    let connectors = [&input.egress_network_connectors, &version.spec.egress_network_connectors];
    let (egress_connector, egress) = network::egress(plane, caller, &connectors).await?;

    let (id, started_at) = (MicrovmId::random(), Timestamp::now());
    let maximum_duration_seconds =
        input.maximum_duration_in_seconds.unwrap_or(DEFAULT_MAXIMUM_DURATION_SECONDS);
    let spec = LaunchSpec {
        placement: Placement { microvm: id, epoch: Epoch::FIRST },
        build: version.build,
        idle_policy: input.idle_policy,
        deadline: started_at + Duration::from_secs(maximum_duration_seconds.into()),
        has_ingress: ingress.iter().any(|it| matches!(it, HttpIngress | AllIngress))
            && !ingress.contains(&NoIngress),
        egress,
        role: input.execution_role_arn.clone().map(|arn| Role { account: caller.account, arn }),
        log: logs::target(caller, input.logging, &image, version.version, id.to_string()),
    };
    let mut record = MicrovmRecord {
        placement: spec.placement,
        image: version.image,
        version: version.version,
        state: MicrovmState::Pending,
        reason: None,
        endpoint: plane.new_endpoint(),
        settings: MicrovmSettings {
            maximum_duration_seconds,
            idle_policy: input.idle_policy,
            execution_role_arn: input.execution_role_arn,
            ingress,
            egress_connector,
            log: spec.log.clone(),
        },
        started_at,
        terminated_at: None,
    };
    for _ in 0..ENDPOINT_DRAWS {
        if plane
            .store
            .insert_microvm(caller.account, &record, version.build, caller.client_token.as_ref())
            .await?
        {
            let order = Order::Launch { spec, run_hook_payload: input.run_hook_payload };
            if let Err(refusal) = plane.host.submit(order).await {
                plane.store.forget_microvm(id).await?;
                return Err(refusal.into());
            }
            return Ok(record);
        }
        record.endpoint = plane.new_endpoint();
    }
    // The version has just been deleted, unless this is a repeat.
    Err(inactive())
}

pub(crate) async fn get(plane: Plane, caller: Caller, input: OnMicrovm) -> Result<Microvm> {
    plane.catch_up().await;
    Ok(describe(&caller, input.find(&plane, &caller).await?))
}

pub(crate) async fn list(
    plane: Plane,
    caller: Caller,
    input: ListMicrovms,
) -> Result<Page<MicrovmSummary>> {
    plane.catch_up().await;
    let filter = MicrovmFilter {
        image: input
            .image_identifier
            .map(|identifier| caller.image_name(&identifier))
            .transpose()?,
        // No version has the number zero, so text that is no version matches nothing.
        version: input.image_version.map(|version| version.parse().unwrap_or(ImageVersion(0))),
        after: input.paging.after(&plane.seal_key)?,
        limit: input.paging.limit(),
    };
    let records = plane.store.microvms(caller.account, filter).await?;
    let items = records.into_iter().map(|record| describe(&caller, record).summary).collect();
    Ok(input.paging.page(&plane.seal_key, items, |last| (last.started_at, last.microvm_id)))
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
    match plane.host.submit(Order::Change { placement, change, wait }).await {
        // So that a caller who now polls for a state does not see it from the time before.
        Ok(sequence) => plane.catch_up_to(sequence).await,
        Err(Refusal::Ended) if change == Change::Terminate => {}
        Err(Refusal::Ended) => {
            let id = placement.microvm;
            return Err(invalid(format!(
                "The MicroVM {id} has been terminated and its state cannot be changed."
            )));
        }
        Err(refusal) => return Err(refusal.into()),
    }
    Ok(Empty {})
}

fn describe(caller: &Caller, record: MicrovmRecord) -> Microvm {
    Microvm {
        summary: MicrovmSummary {
            microvm_id: record.placement.microvm,
            state: record.state,
            image_arn: caller.image_arn(&record.image),
            image_version: record.version,
            started_at: record.started_at,
        },
        endpoint: record.endpoint,
        maximum_duration_in_seconds: record.settings.maximum_duration_seconds,
        execution_role_arn: record.settings.execution_role_arn,
        idle_policy: record.settings.idle_policy,
        terminated_at: record.terminated_at,
        state_reason: record.reason,
        ingress_network_connectors: record
            .settings
            .ingress
            .iter()
            .map(|it| it.arn(&caller.region))
            .collect(),
        egress_network_connectors: vec![record.settings.egress_connector],
    }
}
