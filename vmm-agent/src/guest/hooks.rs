//! Calls one of the app's lifecycle hooks, once.

use std::io;

use hearth_protocol::api::HookSettings;
use http::header::{CONNECTION, CONTENT_LENGTH, CONTENT_TYPE};
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use serde_json::Value;
use tokio::time::timeout;

use super::Channel;
use super::tunnel::AppClient;

const MAX_ANSWER_BYTES: usize = 64 << 10;

/// Reads as the middle of AWS's sentence "Run lifecycle hook ...".
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum HookError {
    #[error("returned HTTP status {}", .0.as_u16())]
    Status(StatusCode),
    #[error("timed out")]
    TimedOut,
    #[error("connection was refused")]
    Refused,
    #[error("failed")]
    Failed,
}

impl Channel {
    pub(crate) async fn call_hook(
        &self,
        hook: HookSettings,
        body: Option<Value>,
    ) -> Result<(), HookError> {
        let mut request = Request::post(hook.hook.path()).header(CONNECTION, "close");
        if body.is_some() {
            request = request.header(CONTENT_TYPE, "application/json");
        }
        let body = body.map(|body| body.to_string()).unwrap_or_default();
        let request = request.header(CONTENT_LENGTH, body.len());
        let request = request.body(Full::from(body).map_err(|never| match never {}).boxed());

        let call = async {
            let app = AppClient::unpooled(self.streams.clone());
            let (head, answer) = app.send(hook.port, request?).await?.into_parts();
            // Leaving before the end would break the pipe that the app is writing to.
            let _ = Limited::new(answer, MAX_ANSWER_BYTES).collect().await;
            anyhow::Ok(head.status)
        };
        match timeout(hook.timeout, call).await {
            Ok(Ok(StatusCode::OK)) => Ok(()),
            Ok(Ok(status)) => Err(HookError::Status(status)),
            Ok(Err(error)) if was_refused(&error) => Err(HookError::Refused),
            Ok(Err(_)) => Err(HookError::Failed),
            Err(_) => Err(HookError::TimedOut),
        }
    }
}

fn was_refused(error: &anyhow::Error) -> bool {
    let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
    causes.any(|cause| cause.kind() == io::ErrorKind::ConnectionRefused)
}
