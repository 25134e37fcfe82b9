//! Why a microVM ended. Each displays as AWS's `stateReason`, which real clients match on.

use std::io;

use hearth_protocol::api::Hook;
use hearth_protocol::guest::{Ending, ExitCode};
use hearth_protocol::host::{INTERNAL_ERROR, Refusal, TERMINATED_BY_ORDER};

use crate::cell::OutOfMemory;
use crate::guest::HookError;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum End {
    #[error("{TERMINATED_BY_ORDER}")]
    Ordered,
    /// The maximum duration, or the suspended one.
    #[error("MicroVM exceeded maximum lifetime.")]
    Expired,
    #[error("Container Stopped with Exit Code: {0}")]
    AppExited(ExitCode),
    #[error("Container Stopped with Exit Code: {0}. It ran out of memory.")]
    AppOutOfMemory(ExitCode),
    #[error("The app did not start. The microVM's log has the cause.")]
    AppDidNotStart,
    #[error("The microVM ran out of memory.")]
    OutOfMemory,
    #[error("The guest was cut off: it stopped answering its host, or broke the protocol.")]
    CutOff,
    #[error(
        "{0} lifecycle hook {1}. Please check your hook endpoint and application logs for more details."
    )]
    Hook(Hook, HookError),
    #[error("The host had too little memory or disk space for it.")]
    NoCapacity,
    /// No record takes this, since its epoch has passed.
    #[error("It has ended, or is on another host.")]
    Evicted,
    #[error("{INTERNAL_ERROR}")]
    Fault,
}

impl End {
    pub(super) fn caused_by(error: &anyhow::Error) -> Self {
        let mut causes = error.chain().filter_map(|it| it.downcast_ref::<io::Error>());
        match error.downcast_ref() {
            _ if error.is::<OutOfMemory>() => Self::OutOfMemory,
            _ if causes.any(|it| it.kind() == io::ErrorKind::StorageFull) => Self::NoCapacity,
            Some(Refusal::NoCapacity(_)) => Self::NoCapacity,
            _ => Self::Fault,
        }
    }
}

/// The cause goes to the operator's log, since it may name things of the host.
impl From<anyhow::Error> for End {
    fn from(error: anyhow::Error) -> Self {
        tracing::error!("{error:#}");
        Self::caused_by(&error)
    }
}

impl From<Ending> for End {
    fn from(Ending { code, ran_out_of_memory }: Ending) -> Self {
        if ran_out_of_memory { Self::AppOutOfMemory(code) } else { Self::AppExited(code) }
    }
}
