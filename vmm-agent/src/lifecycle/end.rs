//! Why a microVM ended. Each displays as AWS's `stateReason`, which real clients match on.

use hearth_protocol::api::Hook;
use hearth_protocol::guest::ExitCode;
use hearth_protocol::host::{INTERNAL_ERROR, Refusal};

use crate::guest::HookError;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum End {
    #[error("Success.")]
    Ordered,
    /// The maximum duration, or the suspended one.
    #[error("MicroVM exceeded maximum lifetime.")]
    Expired,
    #[error("Container Stopped with Exit Code: {0}")]
    AppExited(ExitCode),
    #[error(
        "{0} lifecycle hook {1}. Please check your hook endpoint and application logs for more details."
    )]
    Hook(Hook, HookError),
    #[error("The host had too little memory or disk space for it.")]
    NoCapacity,
    #[error("{INTERNAL_ERROR}")]
    Fault,
}

/// The cause goes to the operator's log, since it may name things of the host.
impl From<anyhow::Error> for End {
    fn from(error: anyhow::Error) -> Self {
        tracing::error!("{error:#}");
        match error.downcast_ref() {
            Some(Refusal::NoCapacity(_)) => Self::NoCapacity,
            _ => Self::Fault,
        }
    }
}
