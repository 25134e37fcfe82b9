//! Hearth's additions to building: the options of `docker build`, and logins to registries.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::BuildSpec;
use crate::{AllowList, Secret, SecretBytes};

/// The bucket that Hearth's own commands use. A zip in it that is named by its SHA-256 is collected
/// once no version is built from it.
pub const OWN_BUCKET: &str = "hearth-artifacts";

/// A `codeArtifact.uri` that begins with this names a ready-made image in a registry.
pub const REGISTRY_SCHEME: &str = "docker://";

/// One that begins with this names a microVM, whose files as they are now become the image.
pub const MICROVM_SCHEME: &str = "microvm://";

/// Makes an image, or its next version.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BuildImage {
    #[serde(flatten)]
    pub spec: BuildSpec,
    #[serde(default)]
    pub options: BuildOptions,
}

/// These go to one build, and are not echoed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BuildOptions {
    /// Its path in the zip.
    pub dockerfile: Option<String>,
    /// The stage to end with.
    pub target: Option<String>,
    pub arguments: BTreeMap<String, String>,
    pub secrets: BTreeMap<String, SecretBytes>,
    /// Does every step again, with empty cache mounts.
    pub no_cache: bool,
    /// For the build alone.
    pub allowed_egress: Option<AllowList>,
    /// Each microVM starts the app for itself, so that no two share anything that it has drawn.
    pub start_after_restore: bool,
}

/// What an account's builds show to one registry. It can be written, and never read back.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Login {
    pub username: String,
    pub password: Secret,
}

impl Login {
    /// Docker's name for the user whose password is an OAuth refresh token.
    pub const TOKEN_USER: &str = "<token>";
}

/// All that can be read of a [`Login`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LoginSummary {
    pub registry: String,
    pub username: String,
}

/// A registry's one name, from any of the ways in which people and Docker's file write it.
pub fn registry_name(written: &str) -> String {
    let address = written.split_once("://").map_or(written, |(_, address)| address);
    let host = address.split('/').next().unwrap_or_default().to_ascii_lowercase();
    match host.as_str() {
        "index.docker.io" | "registry-1.docker.io" => "docker.io".into(),
        _ => host,
    }
}
