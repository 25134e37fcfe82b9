//! The Host interface: all that a control plane knows of an agent.
//!
//! Orders go down, and a numbered, replayable stream of events comes up. Everything here is plain
//! data, so the two may share a process or not.

use std::collections::BTreeMap;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use strum::Display;

use crate::api::{BuildState, Hooks, IdlePolicy, MicrovmState};
use crate::{AccountId, BuildId, MicrovmId, Secret, Timestamp};

/// AWS's `stateReason` for a fault of the platform.
pub const INTERNAL_ERROR: &str = "Internal service error.";
/// The `stateReason` of a build that its server did not live to finish.
pub const BUILD_INTERRUPTED: &str = "Internal service error. The server stopped during the build.";

#[async_trait]
pub trait Host: Send + Sync {
    /// Returns once the order is accepted, with the newest event so far. Later ones tell how it goes.
    async fn submit(&self, order: Order) -> Result<Sequence, Refusal>;

    /// The events after `acknowledged`, oldest first; waits until there is one. Asking lets the
    /// host forget those up to `acknowledged`, and only those.
    async fn events(&self, acknowledged: Sequence) -> Vec<(Sequence, Event)>;
}

/// An event's place in its host's stream. The first is 1, and always an [`Event::Inventory`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Sequence(pub u64);

/// Rises whenever a microVM changes host, so that word from its former host can be told apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Epoch(pub u32);

impl Epoch {
    pub const FIRST: Self = Self(1);
}

/// One microVM's stay on one host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Placement {
    pub microvm: MicrovmId,
    pub epoch: Epoch,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Order {
    Build(BuildOrder),
    Launch {
        spec: LaunchSpec,
        run_hook_payload: Option<Secret>,
    },
    /// With `wait`, accepting the order takes until the change is done.
    Change {
        placement: Placement,
        change: Change,
        wait: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Change {
    Suspend,
    Resume,
    Terminate,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BuildOrder {
    pub build: BuildId,
    pub account: AccountId,
    /// The zip's location in the object store that both sides share.
    pub artifact: String,
    pub baseline_memory_mib: u32,
    pub hooks: Hooks,
    /// Laid over the Dockerfile's `ENV` for the app.
    pub environment: BTreeMap<String, Secret>,
}

/// What stays true of a microVM for all its life.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LaunchSpec {
    pub placement: Placement,
    pub build: BuildId,
    pub idle_policy: Option<IdlePolicy>,
    pub deadline: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    #[error("the microVM has ended")]
    Ended,
    #[error("The microVM is still {0}, with its state intact. The server's log has the cause.")]
    NotDone(MicrovmState),
    #[error("{0}")]
    NoCapacity(String),
    #[error("{0}")]
    Failed(String),
}

/// Events say how things stand, not what changed, so hearing one twice does no harm.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    /// All that a host found when it started. Whatever else it once had is lost.
    Inventory {
        microvms: Vec<Placement>,
        builds: Vec<BuildId>,
    },
    Microvm {
        placement: Placement,
        state: MicrovmState,
        reason: Option<String>,
        at: Timestamp,
    },
    Build {
        build: BuildId,
        state: BuildState,
        reason: Option<String>,
        at: Timestamp,
    },
}
