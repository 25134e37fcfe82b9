//! Builds: a create or an update records a version, and orders its one build.

use hearth_protocol::api::{
    Architecture, Build, BuildImage, BuildOptions, BuildSpec, CreateImage, Empty, Image,
    ImageState, Page, StartedBuild, Tags,
};
use hearth_protocol::host::{Event, Order};
use hearth_protocol::{BuildId, ImageName, ImageVersion, Timestamp};
use serde::Deserialize;

use super::images::{self, OnImage};
use super::paging::Paging;
use super::versions::OnVersion;
use super::{Plane, logs, network, or_earlier, orders, spec};
use crate::Caller;
use crate::error::{Result, invalid, not_found};
use crate::store::{NewVersion, VersionRecord};

const NOT_FOR_ARM: &str = "ARM_64 was asked for, and the image is built for this host's X86_64.";
/// The model knows no other for x86.
const CHIPSET: (&str, &str) = ("INTEL", "1");
/// Of all that one build is given.
const MOST_SECRET_BYTES: usize = 500 << 10;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Which {
    build_id: Option<String>,
    architecture: Option<Architecture>,
    chipset: Option<String>,
    chipset_generation: Option<String>,
    #[serde(flatten)]
    paging: Paging,
}

pub(crate) async fn create_image(
    plane: Plane,
    caller: Caller,
    input: CreateImage,
) -> Result<StartedBuild> {
    let CreateImage { name, tags, spec } = input;
    let started = start(
        &plane,
        &caller,
        &name,
        Some(&tags.clone().unwrap_or_default()),
        spec,
        BuildOptions::default(),
    )
    .await;
    announce(&plane, &caller, started, ImageState::Creating, tags).await
}

pub(crate) async fn update_image(
    plane: Plane,
    caller: Caller,
    input: OnImage<BuildSpec>,
) -> Result<StartedBuild> {
    let started = start(
        &plane,
        &caller,
        &caller.image_name(&input.image_identifier)?,
        None,
        input.rest,
        BuildOptions::default(),
    )
    .await;
    announce(&plane, &caller, started, ImageState::Updating, None).await
}

/// Hearth's own: a create or an update, whichever applies, with options.
pub(crate) async fn build_image(
    plane: Plane,
    caller: Caller,
    input: OnImage<BuildImage>,
) -> Result<StartedBuild> {
    let (name, BuildImage { spec, options }) =
        (caller.image_name(&input.image_identifier)?, input.rest);
    if options.secrets.values().map(|it| it.expose().len()).sum::<usize>() > MOST_SECRET_BYTES {
        return Err(invalid("A build's secrets may have 500 KiB in all."));
    }
    let (tags, state) = match plane.store.image(caller.account, &name).await? {
        Some(_) => (None, ImageState::Updating),
        None => (Some(Tags::new()), ImageState::Creating),
    };
    let started = start(&plane, &caller, &name, tags.as_ref(), spec, options).await;
    announce(&plane, &caller, started, state, None).await
}

/// Hearth's own. The build fails soon after, unless it has ended.
pub(crate) async fn cancel(plane: Plane, caller: Caller, input: OnVersion) -> Result<Empty> {
    let VersionRecord { build, host, state, .. } = input.find(&plane, &caller).await?;
    if !state.is_final() {
        plane.order(host, Order::Cancel(build)).await?;
    }
    Ok(Empty {})
}

pub(crate) async fn get(plane: Plane, caller: Caller, input: OnVersion<Which>) -> Result<Build> {
    let build = describe(&caller, input.find(&plane, &caller).await?);
    let asked = input.rest.build_id.unwrap_or_default();
    Some(build)
        .filter(|it| it.build_id.to_string() == asked)
        .ok_or_else(|| not_found(format!("Build not found: {asked}")))
}

pub(crate) async fn list(
    plane: Plane,
    caller: Caller,
    input: OnVersion<Which>,
) -> Result<Page<Build>> {
    let build =
        Build { snapshot_build: None, ..describe(&caller, input.find(&plane, &caller).await?) };
    let Which { architecture, chipset, chipset_generation, paging, .. } = input.rest;
    paging.after::<()>(&plane.seal_key)?;
    let fits = architecture.is_none_or(|it| it == build.architecture)
        && chipset.is_none_or(|it| it == build.chipset)
        && chipset_generation.is_none_or(|it| it == build.chipset_generation);
    Ok(Page { items: fits.then_some(build).into_iter().collect(), next_token: None })
}

/// With `creating`, the image is new and gets those tags.
async fn start(
    plane: &Plane,
    caller: &Caller,
    image: &ImageName,
    creating: Option<&Tags>,
    spec: BuildSpec,
    options: BuildOptions,
) -> Result<VersionRecord> {
    let mut spec = spec::complete(caller, spec)?;
    let (connector, egress) = network::egress(
        plane,
        caller,
        &[&spec.egress_network_connectors],
        options.allowed_egress.clone(),
    )
    .await?;
    spec.egress_network_connectors = Some(vec![connector]);
    let (account, build, client_token) =
        (caller.account, BuildId::random(), caller.client_token.as_ref());
    let log = |version| {
        logs::target(caller, spec.logging.clone(), image, version, format!("build-{build}"))
    };
    let quotas = plane.config.quotas_of(account);
    let new = NewVersion {
        account,
        image,
        creating,
        build,
        spec: &spec,
        log: &log,
        client_token,
        quotas,
    };
    let Some(version) = plane.store.add_version(new).await? else {
        return Err(match creating {
            Some(_) => invalid(format!(
                "A MicroVM image with the name '{image}' already exists in this account"
            )),
            None => images::busy(images::find(plane, caller, image).await?.state),
        });
    };
    if let Some(target) = version.log.clone().filter(|_| spec::asks_for_arm(&spec)) {
        plane
            .record(Event::Output { target, lines: vec![NOT_FOR_ARM.into()], at: Timestamp::now() })
            .await?;
    }

    orders::place(plane, caller, &version, egress, options).await?;
    Ok(version)
}

/// The answer is that of the moment when the build was accepted, also for a repeat.
async fn announce(
    plane: &Plane,
    caller: &Caller,
    started: Result<VersionRecord>,
    state: ImageState,
    tags: Option<Tags>,
) -> Result<StartedBuild> {
    let earlier = plane.store.earlier_version(caller.account, caller.client_token.as_ref());
    let VersionRecord { image, version, spec, created_at, .. } =
        or_earlier(started, earlier).await?;
    let image = images::find(plane, caller, &image).await?;
    let older = |other: Option<ImageVersion>| other.filter(|&other| other < version);
    let image = Image {
        state,
        tags,
        latest_active_image_version: older(image.latest_active_image_version),
        latest_failed_image_version: older(image.latest_failed_image_version),
        updated_at: Some(created_at),
        ..image
    };
    Ok(StartedBuild { image_version: version, image, spec })
}

fn describe(caller: &Caller, version: VersionRecord) -> Build {
    Build {
        image_arn: caller.image_arn(&version.image),
        image_version: version.version,
        build_id: version.build,
        build_state: version.state,
        architecture: Architecture::X86_64,
        chipset: CHIPSET.0.into(),
        chipset_generation: CHIPSET.1.into(),
        state_reason: version
            .reason
            .or_else(|| spec::asks_for_arm(&version.spec).then(|| NOT_FOR_ARM.into())),
        created_at: version.created_at,
        snapshot_build: version.sizes,
    }
}
