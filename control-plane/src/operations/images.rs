//! Images: a create or an update records a version, and orders its build.

use hearth_protocol::api::{
    BuildSpec, BuildState, CreateImage, ErrorKind, Image, StartedBuild, Version, image_arn,
};
use hearth_protocol::host::{BuildOrder, Event, Order};
use hearth_protocol::{BuildId, ImageName, ImageVersion, Timestamp};
use serde::Deserialize;

use super::{Plane, spec};
use crate::Caller;
use crate::error::{Result, invalid, not_found};
use crate::store::{ImageRecord, NewVersion, ObjectName};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct OnImage<T = ()> {
    image_identifier: String,
    #[serde(flatten)]
    rest: T,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct OnVersion {
    image_identifier: String,
    image_version: String,
}

impl Caller {
    pub(super) fn image_arn(&self, name: &ImageName) -> String {
        image_arn(&self.region, self.account, name)
    }

    /// Reads an image's ARN, or its bare name.
    pub(super) fn image_name(&self, identifier: &str) -> Result<ImageName> {
        let name = match identifier.splitn(7, ':').collect::<Vec<_>>()[..] {
            [name] => name,
            ["arn", _, "lambda", _, account, "microvm-image", name]
                if account == self.account.to_string() =>
            {
                name
            }
            ["arn", _, "lambda", _, _, _, ..] => {
                let message =
                    format!("{identifier} is not an image of the account {}.", self.account);
                return Err(ErrorKind::AccessDenied.because(message).into());
            }
            _ => "",
        };
        name.parse().map_err(|_| invalid(format!("Invalid ARN format: {identifier}")))
    }
}

pub(crate) async fn create(
    plane: Plane,
    caller: Caller,
    input: CreateImage,
) -> Result<StartedBuild> {
    let CreateImage { name, tags, spec } = input;
    let spec = spec::complete(&caller, spec)?;
    spec::artifact(&spec)?;
    let new =
        NewVersion { account: caller.account, image: &name, build: BuildId::random(), spec: &spec };
    let version = plane.store.create_image(&new, &tags.unwrap_or_default()).await?;
    let taken = || {
        invalid(format!("A MicroVM image with the name '{name}' already exists in this account"))
    };
    start_build(&plane, &caller, new, version.ok_or_else(taken)?).await
}

pub(crate) async fn update(
    plane: Plane,
    caller: Caller,
    input: OnImage<BuildSpec>,
) -> Result<StartedBuild> {
    let name = caller.image_name(&input.image_identifier)?;
    let spec = spec::complete(&caller, input.rest)?;
    spec::artifact(&spec)?;
    let new =
        NewVersion { account: caller.account, image: &name, build: BuildId::random(), spec: &spec };
    let Some(version) = plane.store.update_image(&new).await? else {
        let state = find(&plane, &caller, &name).await?.state;
        return Err(ErrorKind::Conflict
            .because(format!("MicroVM Image is already in state: {state}"))
            .into());
    };
    start_build(&plane, &caller, new, version).await
}

pub(crate) async fn get(plane: Plane, caller: Caller, input: OnImage) -> Result<Image> {
    find(&plane, &caller, &caller.image_name(&input.image_identifier)?).await
}

pub(crate) async fn get_version(plane: Plane, caller: Caller, input: OnVersion) -> Result<Version> {
    let name = caller.image_name(&input.image_identifier)?;
    let image_arn = caller.image_arn(&name);
    let missing = || {
        not_found(format!(
            "MicroVMImage not found for MicroVMImage: {image_arn}, Version: {}",
            input.image_version
        ))
    };
    let version = input.image_version.parse().map_err(|_| missing())?;
    let record =
        plane.store.version(caller.account, &name, Some(version)).await?.ok_or_else(missing)?;
    Ok(Version {
        image_arn,
        image_version: record.version,
        state: record.state,
        status: record.status,
        state_reason: record.reason,
        created_at: record.created_at,
        updated_at: record.updated_at,
        spec: record.spec,
    })
}

async fn find(plane: &Plane, caller: &Caller, name: &ImageName) -> Result<Image> {
    let image_arn = caller.image_arn(name);
    let missing = || not_found(format!("MicroVMImage not found for MicroVMImageID: {image_arn}"));
    let ImageRecord { name, state, latest_active, latest_failed, tags, created_at, updated_at } =
        plane.store.image(caller.account, name).await?.ok_or_else(missing)?;
    Ok(Image {
        image_arn,
        name,
        state,
        latest_active_image_version: latest_active,
        latest_failed_image_version: latest_failed,
        created_at,
        updated_at,
        tags,
    })
}

/// As on AWS, a build that cannot even begin is accepted, and then fails.
async fn start_build(
    plane: &Plane,
    caller: &Caller,
    new: NewVersion<'_>,
    version: ImageVersion,
) -> Result<StartedBuild> {
    let NewVersion { account, image, build, spec } = new;
    let accepted = StartedBuild {
        image_version: version,
        image: find(plane, caller, image).await?,
        spec: spec.clone(),
    };
    let (bucket, key) = spec::artifact(spec)?;
    let failure = match plane.store.object(ObjectName { account, bucket, key }).await? {
        None => Some(format!(
            "The code artifact {} does not exist. Upload it to this server's S3 first.",
            spec.code_artifact.uri
        )),
        Some(zip) => {
            let order = BuildOrder {
                build,
                account,
                artifact: zip.blob,
                baseline_memory_mib: spec::memory_mib(spec),
                hooks: spec.hooks.unwrap_or_default(),
                environment: spec::environment(caller, spec, image, version),
            };
            plane.host.submit(Order::Build(order)).await.err().map(|refusal| refusal.to_string())
        }
    };
    if failure.is_some() {
        let failed = Event::Build {
            build,
            state: BuildState::Failed,
            reason: failure,
            at: Timestamp::now(),
        };
        plane.store.apply(vec![failed]).await?;
    }
    Ok(accepted)
}
