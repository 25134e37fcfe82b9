//! Image versions: reading them, switching them on and off, and deleting them.

use hearth_protocol::api::{BuildState, Deletion, ImageState, Page, Version, VersionStatus};
use serde::Deserialize;

use super::Plane;
use super::images::{self, OnImage};
use super::paging::Paging;
use crate::Caller;
use crate::error::{Result, invalid, not_found};
use crate::store::VersionRecord;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct OnVersion<T = ()> {
    image_identifier: String,
    image_version: String,
    #[serde(flatten)]
    pub(super) rest: T,
}

#[derive(Deserialize)]
pub(crate) struct NewStatus {
    status: VersionStatus,
}

impl<T> OnVersion<T> {
    pub(super) async fn find(&self, plane: &Plane, caller: &Caller) -> Result<VersionRecord> {
        let name = caller.image_name(&self.image_identifier)?;
        let missing = || {
            not_found(format!(
                "MicroVMImage not found for MicroVMImage: {}, Version: {}",
                caller.image_arn(&name),
                self.image_version
            ))
        };
        let version = self.image_version.parse().map_err(|_| missing())?;
        plane.store.version(caller.account, &name, Some(version)).await?.ok_or_else(missing)
    }

    /// As on AWS, no version changes while its image is being built.
    async fn find_to_change(&self, plane: &Plane, caller: &Caller) -> Result<VersionRecord> {
        let version = self.find(plane, caller).await?;
        match images::find(plane, caller, &version.image).await?.state {
            state @ (ImageState::Creating | ImageState::Updating) => Err(images::busy(state)),
            _ => Ok(version),
        }
    }
}

pub(crate) async fn get(plane: Plane, caller: Caller, input: OnVersion) -> Result<Version> {
    Ok(describe(&caller, input.find(&plane, &caller).await?))
}

pub(crate) async fn list(
    plane: Plane,
    caller: Caller,
    input: OnImage<Paging>,
) -> Result<Page<Version>> {
    let (image, paging) = (
        images::find(&plane, &caller, &caller.image_name(&input.image_identifier)?).await?,
        input.rest,
    );
    let versions = plane
        .store
        .versions(caller.account, &image.name, paging.after(&plane.seal_key)?, paging.limit())
        .await?;
    Ok(paging
        .page(&plane.seal_key, versions, |last| last.version)
        .map(|record| describe(&caller, record)))
}

pub(crate) async fn update(
    plane: Plane,
    caller: Caller,
    input: OnVersion<NewStatus>,
) -> Result<Version> {
    let version = input.find_to_change(&plane, &caller).await?;
    if version.state != BuildState::Successful && input.rest.status == VersionStatus::Active {
        return Err(invalid(format!(
            "Version {} is {}, so it cannot be made active.",
            version.version, version.state
        )));
    }
    plane.store.set_version_status(version.build, input.rest.status).await?;
    Ok(describe(&caller, input.find(&plane, &caller).await?))
}

pub(crate) async fn delete(plane: Plane, caller: Caller, input: OnVersion) -> Result<Deletion> {
    let VersionRecord { image, version, build, .. } = input.find_to_change(&plane, &caller).await?;
    plane.store.delete_version(caller.account, build).await?;
    plane.untidy.notify_one();
    Ok(Deletion {
        image_identifier: caller.image_arn(&image),
        image_version: Some(version),
        state: ImageState::Deleting,
    })
}

fn describe(caller: &Caller, record: VersionRecord) -> Version {
    Version {
        image_arn: caller.image_arn(&record.image),
        image_version: record.version,
        state: record.state,
        status: record.status,
        state_reason: record.reason,
        created_at: record.created_at,
        updated_at: record.updated_at,
        spec: record.spec,
    }
}
