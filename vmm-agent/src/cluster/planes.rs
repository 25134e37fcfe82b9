//! The control planes, any of which can answer any call.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use bytes::Bytes;
use hearth_protocol::MicrovmId;
use hearth_protocol::cluster::{Assume, Call, Relay};
use hearth_protocol::host::{Role, RoleCredentials, Uplink};
use hearth_wire::{CallError, Identity, Line, Party, pack_request, unpack_response};
use http::{Request, Response, StatusCode};
use uuid::Uuid;

/// For most calls, of each control plane in turn.
pub(crate) const PATIENCE: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub(crate) struct Planes(Arc<Shared>);

struct Shared {
    lines: Vec<Line>,
    /// The one that answered last.
    current: AtomicUsize,
    /// Whether the last beat was answered.
    is_in_touch: AtomicBool,
}

impl Planes {
    pub(super) fn new(own: &Identity, party: Party, addresses: &[String]) -> Result<Self> {
        ensure!(!addresses.is_empty(), "an agent needs control_planes in [cluster]");
        let lines = addresses.iter().map(|it| Line::new(own, party, it)).collect::<Result<_>>()?;
        let current = usize::from(Uuid::new_v4().as_bytes()[0]).into();
        Ok(Self(Shared { lines, current, is_in_touch: true.into() }.into()))
    }

    /// Fails when all have, with the most telling of their errors.
    pub(crate) async fn call<C: Call>(
        &self,
        call: &C,
        patience: Duration,
    ) -> Result<C::Reply, CallError> {
        let Shared { lines, current, .. } = &*self.0;
        let (first, mut worst) = (current.load(Relaxed), None);
        for at in (first..first + lines.len()).map(|it| it % lines.len()) {
            let late = |_| Err(CallError::Failed(format!("no answer in {patience:?}")));
            match tokio::time::timeout(patience, lines[at].call(call)).await.unwrap_or_else(late) {
                Ok(reply) => {
                    current.store(at, Relaxed);
                    return Ok(reply);
                }
                Err(error) if matches!(worst, None | Some(CallError::Unreachable(_))) => {
                    worst = Some(error)
                }
                Err(_) => {}
            }
        }
        Err(worst.expect("there is a control plane"))
    }

    pub(super) fn is_in_touch(&self) -> bool {
        self.0.is_in_touch.load(Relaxed)
    }

    /// Returns whether that is news.
    pub(super) fn set_in_touch(&self, is_in_touch: bool) -> bool {
        self.0.is_in_touch.swap(is_in_touch, Relaxed) != is_in_touch
    }
}

#[async_trait]
impl Uplink for Planes {
    async fn credentials(
        &self,
        microvm: MicrovmId,
        role: &Role,
    ) -> Result<RoleCredentials, String> {
        self.call(&Assume(microvm, role.clone()), PATIENCE).await.map_err(|it| it.to_string())?
    }

    async fn relay(
        &self,
        microvm: MicrovmId,
        role: &Role,
        held: Vec<RoleCredentials>,
        request: Request<Bytes>,
    ) -> Response<Bytes> {
        let relay = Relay { microvm, role: role.clone(), held, request: pack_request(request) };
        let answered =
            self.call(&relay, PATIENCE).await.map_err(Into::into).and_then(unpack_response);
        answered.unwrap_or_else(|error| {
            tracing::warn!(id = %microvm, "relaying its call: {error:#}");
            let mut response = Response::default();
            *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
            response
        })
    }
}
