//! The rules for a build spec that the model cannot express, and its defaults.

use std::collections::BTreeMap;

use hearth_protocol::api::{
    Architecture, BuildSpec, DEFAULT_MEMORY_MIB, Hook, Hooks, MEMORY_SIZES_MIB, MICROVM_SCHEME,
    REGISTRY_SCHEME, Resources, base_image_arn,
};
use hearth_protocol::{ImageName, ImageVersion, MicrovmId, Secret};
use strum::VariantArray;

use super::refuse_if_set;
use crate::Caller;
use crate::error::{Result, invalid};

const BASE_IMAGE_VERSION: &str = "1.0";

/// The variables that every app gets, and that an image may therefore not set.
const RESERVED: [&str; 4] = [
    "AWS_REGION",
    "AWS_LAMBDA_MICROVM_IMAGE_ARN",
    "AWS_LAMBDA_MICROVM_IMAGE_NAME",
    "AWS_LAMBDA_MICROVM_IMAGE_VERSION",
];

/// Returns the spec with the defaults filled in that AWS echoes.
pub(super) fn complete(caller: &Caller, mut spec: BuildSpec) -> Result<BuildSpec> {
    refuse_if_set("kmsKeyIdentifier", spec.kms_key_identifier.as_ref())?;
    source(&spec)?;
    if !spec.base_image_arn.contains(":aws:microvm-image:") {
        return Err(invalid(format!(
            "baseImageArn must be a managed image, such as {}",
            base_image_arn(&caller.region)
        )));
    }
    let minimum_memory_mib = memory_mib(&spec);
    if !MEMORY_SIZES_MIB.contains(&minimum_memory_mib) {
        return Err(invalid(format!(
            "The requested memory size of {minimum_memory_mib} MiB is not supported by base MicroVM image {}. \
             Supported memory sizes in MiB are: {MEMORY_SIZES_MIB:?}.",
            spec.base_image_arn
        )));
    }
    check_hooks(spec.hooks.unwrap_or_default())?;
    for (name, value) in spec.environment_variables.iter().flatten() {
        if RESERVED.contains(&name.as_str()) {
            return Err(invalid(format!("Environment variable key '{name}' is reserved")));
        }
        if name.contains(['=', '\0']) || value.contains('\0') {
            return Err(invalid(format!(
                "Environment variable {name:?} has '=' in its key, or a null character"
            )));
        }
    }
    spec.resources = Some(vec![Resources { minimum_memory_mib }]);
    spec.base_image_version.get_or_insert_with(|| BASE_IMAGE_VERSION.into());
    Ok(spec)
}

pub(super) fn memory_mib(spec: &BuildSpec) -> i32 {
    spec.resources.iter().flatten().next().map_or(DEFAULT_MEMORY_MIB, |it| it.minimum_memory_mib)
}

pub(super) fn asks_for_arm(spec: &BuildSpec) -> bool {
    spec.cpu_configurations.iter().flatten().any(|cpu| cpu.architecture == Architecture::Arm64)
}

pub(super) enum Source {
    Zip { bucket: String, key: String },
    InRegistry(String),
    Microvm(MicrovmId),
}

pub(super) fn source(spec: &BuildSpec) -> Result<Source> {
    let uri = &spec.code_artifact.uri;
    if let Some(reference) = uri.strip_prefix(REGISTRY_SCHEME) {
        return Ok(Source::InRegistry(reference.into()));
    }
    if let Some(id) = uri.strip_prefix(MICROVM_SCHEME) {
        return id
            .parse()
            .map(Source::Microvm)
            .map_err(|error| invalid(format!("codeArtifact.uri: {error}")));
    }
    let parts = uri.strip_prefix("s3://").and_then(|rest| rest.split_once('/'));
    parts.map(|(bucket, key)| Source::Zip { bucket: bucket.into(), key: key.into() }).ok_or_else(
        || invalid(format!("codeArtifact.uri must read s3://<bucket>/<key>, not {uri:?}")),
    )
}

pub(super) fn environment(
    caller: &Caller,
    spec: &BuildSpec,
    image: &ImageName,
    version: ImageVersion,
) -> BTreeMap<String, Secret> {
    let values =
        [caller.region.clone(), caller.image_arn(image), image.to_string(), version.to_string()];
    let own = spec.environment_variables.clone().into_iter().flatten();
    own.chain(RESERVED.map(String::from).into_iter().zip(values))
        .map(|(name, value)| (name, value.into()))
        .collect()
}

fn check_hooks(hooks: Hooks) -> Result<()> {
    let enabled: Vec<_> = Hook::VARIANTS.iter().filter(|&&hook| hooks.is_enabled(hook)).collect();
    let fault = if enabled.iter().any(|hook| !hook.is_for_builds())
        && !hooks.is_enabled(Hook::Ready)
    {
        "The ready (/ready) MicroVM image hook must be enabled when any MicroVM lifecycle hook \
         (run, resume, suspend, or terminate) is enabled."
    } else if hooks.port.is_some() && enabled.is_empty() {
        "At least one MicroVM hook or MicroVM image hook must be enabled when the hooks port is specified"
    } else if hooks.port.is_none() && !enabled.is_empty() {
        "The hooks port must be specified when any MicroVM hook or MicroVM image hook is enabled"
    } else {
        return Ok(());
    };
    Err(invalid(fault))
}
