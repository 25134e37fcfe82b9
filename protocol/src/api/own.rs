//! Hearth's additions to microVMs: names, tags, copies, scoped tokens and browser links.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{AtDeadline, Microvm, PortSpecification, RunMicrovm, Tags};
use crate::inside::Operation;
use crate::{AllowList, Endpoint, MicrovmId, Secret, Timestamp};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Launch {
    #[serde(flatten)]
    pub run: RunMicrovm,
    /// Stands for its ID for as long as it lives.
    pub name: Option<String>,
    pub tags: Option<Tags>,
    /// For commands. It can be written, and never read back.
    pub environment: Option<BTreeMap<String, Secret>>,
    pub at_deadline: Option<AtDeadline>,
    pub busy_cpu_percent: Option<u32>,
    pub allowed_egress: Option<AllowList>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SetEgress {
    /// Without it, all that its connector opens.
    pub allowed_egress: Option<AllowList>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Details {
    #[serde(flatten)]
    pub microvm: Microvm,
    pub name: Option<String>,
    pub tags: Tags,
    pub deadline: Timestamp,
    pub at_deadline: AtDeadline,
    pub busy_cpu_percent: Option<u32>,
    pub allowed_egress: Option<AllowList>,
    pub forked_from: Option<MicrovmId>,
    /// Oldest first.
    pub checkpoints: Vec<Checkpoint>,
    /// In a cluster: the name of its host.
    pub host: Option<String>,
    /// Whether it is at rest with its state in the cluster's bucket, and so would outlast its host.
    pub uploaded: bool,
}

impl Details {
    pub fn id(&self) -> MicrovmId {
        self.microvm.summary.microvm_id
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Checkpoint {
    pub name: String,
    pub created_at: Timestamp,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Fork {
    pub count: Option<u32>,
    /// One of the parent's, to start from in place of its present state.
    pub checkpoint: Option<String>,
    /// Laid over the parent's.
    pub tags: Option<Tags>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Children {
    pub children: Vec<Details>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TakeCheckpoint {
    pub name: String,
    /// Whether it may take the place of one with that name.
    #[serde(default)]
    pub replace: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RollBack {
    /// Without one, the newest.
    pub checkpoint: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Commit {
    /// The image that gets the new version. It is made if need be.
    pub image_identifier: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CreateScopedToken {
    pub expiration_in_minutes: u32,
    pub operations: Vec<Operation>,
    /// For tunnels. Without it, all.
    pub allowed_ports: Option<Vec<PortSpecification>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ScopedToken {
    pub microvm_id: MicrovmId,
    pub endpoint: Endpoint,
    pub token: Secret,
    pub expires_at: Timestamp,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CreateLink {
    pub expiration_in_minutes: Option<u32>,
    pub port: Option<u16>,
    pub path: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BrowserLink {
    pub url: Secret,
    pub expires_at: Timestamp,
}
