//! Images, their versions, and the build behind each version.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

use super::{Empty, Hooks};
use crate::{BuildId, ImageName, ImageVersion, Timestamp};

pub const MEMORY_SIZES_MIB: [i32; 5] = [512, 1024, 2048, 4096, 8192];
pub const DEFAULT_MEMORY_MIB: i32 = 2048;

pub type Tags = BTreeMap<String, String>;

/// What to build. An update replaces all of it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BuildSpec {
    pub base_image_arn: String,
    pub base_image_version: Option<String>,
    pub build_role_arn: String,
    pub code_artifact: CodeArtifact,
    pub resources: Option<Vec<Resources>>,
    pub cpu_configurations: Option<Vec<CpuConfiguration>>,
    pub additional_os_capabilities: Option<Vec<String>>,
    pub hooks: Option<Hooks>,
    pub environment_variables: Option<BTreeMap<String, String>>,
    pub egress_network_connectors: Option<Vec<String>>,
    pub logging: Option<Logging>,
    pub description: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kms_key_identifier: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CodeArtifact {
    #[serde(default)]
    pub uri: String,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Resources {
    #[serde(rename = "minimumMemoryInMiB")]
    pub minimum_memory_mib: i32,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct CpuConfiguration {
    pub architecture: Architecture,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Architecture {
    #[serde(rename = "ARM_64")]
    Arm64,
    #[serde(rename = "X86_64")]
    X86_64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Logging {
    Disabled(Empty),
    CloudWatch { log_group: Option<String>, log_stream: Option<String> },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CreateImage {
    pub name: ImageName,
    pub tags: Option<Tags>,
    #[serde(flatten)]
    pub spec: BuildSpec,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, EnumString)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum ImageState {
    Creating,
    Created,
    CreateFailed,
    Updating,
    Updated,
    UpdateFailed,
    Deleting,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Image {
    pub image_arn: String,
    pub name: ImageName,
    pub state: ImageState,
    pub latest_active_image_version: Option<ImageVersion>,
    pub latest_failed_image_version: Option<ImageVersion>,
    pub created_at: Timestamp,
    /// A listing leaves these two out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub updated_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tags: Option<Tags>,
}

/// The answer to a create or an update.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StartedBuild {
    pub image_version: ImageVersion,
    #[serde(flatten)]
    pub image: Image,
    #[serde(flatten)]
    pub spec: BuildSpec,
}

/// The state of a version, and of its one build.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, EnumString)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum BuildState {
    Pending,
    InProgress,
    Successful,
    Failed,
}

impl BuildState {
    pub fn is_final(self) -> bool {
        matches!(self, Self::Successful | Self::Failed)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, EnumString)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum VersionStatus {
    Active,
    Inactive,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Version {
    pub image_arn: String,
    pub image_version: ImageVersion,
    pub state: BuildState,
    pub status: VersionStatus,
    pub state_reason: Option<String>,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
    #[serde(flatten)]
    pub spec: BuildSpec,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Build {
    pub image_arn: String,
    pub image_version: ImageVersion,
    pub build_id: BuildId,
    pub build_state: BuildState,
    pub architecture: Architecture,
    pub chipset: String,
    pub chipset_generation: String,
    pub state_reason: Option<String>,
    pub created_at: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshot_build: Option<SnapshotSizes>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SnapshotSizes {
    pub memory_snapshot_size_in_bytes: u64,
    pub code_install_size_in_bytes: u64,
    pub disk_snapshot_size_in_bytes: u64,
}

/// The answer to deleting an image, or one version of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Deletion {
    pub image_identifier: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image_version: Option<ImageVersion>,
    pub state: ImageState,
}
