//! Hands a recorded version's build to the host.

use hearth_protocol::Egress;
use hearth_protocol::api::BuildOptions;
use hearth_protocol::guest::Capabilities;
use hearth_protocol::host::{Artifact, BuildOrder, BuildProgress, Event, Order};
use hearth_protocol::{AccountId, MicrovmId, Timestamp};

use super::Plane;
use super::spec::{self, Source};
use crate::Caller;
use crate::error::{Error, Result};
use crate::store::{ObjectName, ObjectRecord, VersionRecord};

/// As on AWS, a build that cannot even begin is accepted, and then fails.
pub(super) async fn place(
    plane: &Plane,
    caller: &Caller,
    version: &VersionRecord,
    egress: Egress,
    options: BuildOptions,
) -> Result<()> {
    let source = spec::source(&version.spec)?;
    let is_outside = match &source {
        Source::Zip { bucket, .. } => plane.config.bucket(caller.account, bucket).is_some(),
        Source::InRegistry(_) | Source::Microvm(_) => false,
    };
    let (plane, caller, version) = (plane.clone(), caller.clone(), version.clone());
    let submitted = tokio::spawn(async move {
        let (artifact, zip) = match source {
            Source::InRegistry(reference) => (Ok(Artifact::InRegistry(reference)), None),
            Source::Microvm(id) => (find_microvm(&plane, caller.account, id).await, None),
            Source::Zip { bucket, key } => {
                match find_zip(&plane, caller.account, &bucket, &key).await {
                    Ok(zip) => (Ok(Artifact::Zip(zip.blob.clone())), Some(zip)),
                    Err(reason) => (Err(reason), None),
                }
            }
        };
        let submit = async { submit(&plane, &caller, &version, artifact?, egress, options).await };
        if let Err(reason) = submit.await {
            let (build, progress) = (version.build, BuildProgress::Failed(reason));
            plane.record(Event::Build { build, progress, at: Timestamp::now() }).await?;
        }
        plane.delete_blobs(zip.filter(|_| is_outside)).await
    });
    // The caller may upload another zip under the same key as soon as it has its answer.
    if !is_outside {
        submitted.await.map_err(anyhow::Error::from)??;
    }
    Ok(())
}

/// An error is the build's `stateReason`.
async fn find_zip(
    plane: &Plane,
    account: AccountId,
    bucket: &str,
    key: &str,
) -> Result<ObjectRecord, String> {
    let artifact = format!("The code artifact s3://{bucket}/{key}");
    if let Some(outside) = plane.config.bucket(account, bucket) {
        let fetched = plane.fetch_outside(outside, key).await;
        return fetched.map_err(|error| format!("{artifact} cannot be read: {error:#}"));
    }
    let zip = plane.store.object(ObjectName { account, bucket, key }).await;
    zip.map_err(|error| Error::from(error).message)?
        .ok_or_else(|| format!("{artifact} does not exist. Upload it to this server's S3 first."))
}

/// Likewise.
async fn find_microvm(
    plane: &Plane,
    account: AccountId,
    id: MicrovmId,
) -> Result<Artifact, String> {
    let found =
        plane.store.microvm(account, id).await.map_err(|error| Error::from(error).message)?;
    found
        .map(|it| Artifact::Microvm(it.placement))
        .ok_or_else(|| format!("MicroVM not found: {id}"))
}

/// Likewise.
async fn submit(
    plane: &Plane,
    caller: &Caller,
    version: &VersionRecord,
    artifact: Artifact,
    egress: Egress,
    options: BuildOptions,
) -> Result<(), String> {
    let spec = &version.spec;
    let has_all = spec.additional_os_capabilities.as_ref().is_some_and(|it| !it.is_empty());
    let order = BuildOrder {
        build: version.build,
        account: caller.account,
        artifact,
        options,
        logins: plane
            .store
            .logins(caller.account)
            .await
            .map_err(|error| Error::from(error).message)?,
        baseline_memory_mib: spec::memory_mib(spec).unsigned_abs(),
        hooks: spec.hooks.unwrap_or_default(),
        capabilities: if has_all { Capabilities::All } else { Capabilities::Usual },
        egress,
        log: version.log.clone(),
        endpoint: plane.new_endpoint(),
        environment: spec::environment(caller, spec, &version.image, version.version),
    };
    plane.host.submit(Order::Build(order)).await.map(drop).map_err(|it| it.to_string())
}
