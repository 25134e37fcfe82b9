//! Calls one of the app's lifecycle hooks, once.

use std::io;

use hearth_protocol::Endpoint;
use hearth_protocol::api::{HookSettings, REQUEST_ID};
use http::header::{CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, HOST, USER_AGENT};
use http::request::Builder;
use http::{Method, StatusCode};
use http_body_util::{BodyExt, Limited};
use serde_json::Value;
use tokio::time::timeout;
use uuid::Uuid;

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
    /// A microVM's hooks come from `localhost` and have no request ID. AWS's own libraries tell
    /// them from proxied requests by that.
    pub(crate) async fn call_hook(
        &self,
        hook: HookSettings,
        body: Option<Value>,
    ) -> Result<(), HookError> {
        let mut request = Builder::new();
        if body.is_some() {
            request = request.header(CONTENT_TYPE, "application/json");
        }
        self.send_hook(hook, request, body).await
    }

    /// A build's hooks look as if they had come through `endpoint`, as on AWS.
    pub(crate) async fn call_build_hook(
        &self,
        hook: HookSettings,
        endpoint: &Endpoint,
    ) -> Result<(), HookError> {
        let request = Builder::new()
            .header(HOST, endpoint.to_string())
            .header(REQUEST_ID, Uuid::new_v4().to_string());
        self.send_hook(hook, request.header(USER_AGENT, "smithy-java/1.6.0"), None).await
    }

    #[tracing::instrument(name = "hook", level = "debug", skip_all, fields(name = %hook.hook))]
    async fn send_hook(
        &self,
        hook: HookSettings,
        request: Builder,
        body: Option<Value>,
    ) -> Result<(), HookError> {
        let request =
            request.method(Method::POST).uri(hook.hook.path()).header(CONNECTION, "close");
        let body = body.map(|body| body.to_string()).unwrap_or_default();
        let request = request.header(CONTENT_LENGTH, body.len());
        let request = request.body(body.into());

        let call = async {
            let app = AppClient::unpooled(self.streams.clone());
            let (head, answer) = app
                .send(&format!("localhost:{}", hook.port), hook.port, request?)
                .await?
                .into_parts();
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
