//! How an operation fails, and how that goes on the wire.

use axum::Json;
use axum::response::{IntoResponse, Response};
use hearth_protocol::api::{ApiError, ERROR_TYPE_HEADER, ErrorKind};
use hearth_protocol::host::{INTERNAL_ERROR, Refusal};
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, StatusCode};
use serde_json::json;

use crate::services::identity::xml;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// Names the operation in the JSON dialect.
pub(crate) const TARGET_HEADER: &str = "x-amz-target";

/// AWS's three wire protocols, each with its own form of error.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Dialect {
    Rest,
    Json,
    Query,
}

impl Dialect {
    pub(crate) fn of(headers: &HeaderMap) -> Self {
        let is_form = headers
            .get(CONTENT_TYPE)
            .is_some_and(|it| it.as_bytes().starts_with(b"application/x-www-form-urlencoded"));
        match headers.contains_key(TARGET_HEADER) {
            true => Self::Json,
            false if is_form => Self::Query,
            false => Self::Rest,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Error {
    pub(crate) kind: ErrorKind,
    pub(crate) message: String,
    message_member: &'static str,
}

impl Error {
    /// The older Lambda APIs spell the member `Message` when they do not find something.
    pub(crate) fn capitalized(self) -> Self {
        Self { message_member: "Message", ..self }
    }

    pub(crate) fn in_dialect(self, dialect: Dialect) -> Response {
        let status =
            StatusCode::from_u16(self.kind.status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let (kind, message) = (self.kind.to_string(), self.message);
        let body = match dialect {
            Dialect::Rest => Json(json!({ self.message_member: message })).into_response(),
            Dialect::Json => Json(json!({ "__type": kind, "message": message })).into_response(),
            Dialect::Query => xml(
                "ErrorResponse",
                &json!({ "Error": { "Type": "Sender", "Code": kind, "Message": message } }),
            ),
        };
        let pause = (self.kind == ErrorKind::Throttling).then_some([(RETRY_AFTER, "1")]);
        (status, [(ERROR_TYPE_HEADER, kind)], pause, body).into_response()
    }
}

pub(crate) fn invalid(message: impl Into<String>) -> Error {
    ErrorKind::Validation.because(message).into()
}

pub(crate) fn not_found(message: impl Into<String>) -> Error {
    ErrorKind::NotFound.because(message).into()
}

impl From<ApiError> for Error {
    fn from(ApiError { kind, message }: ApiError) -> Self {
        Self { kind, message, message_member: "message" }
    }
}

/// A fault of ours, unless it is the store's refusal. The cause goes to the operator's log, and not to the caller.
impl From<anyhow::Error> for Error {
    fn from(error: anyhow::Error) -> Self {
        let logged = |error| {
            tracing::error!("{error:#}");
            ErrorKind::Internal.because(INTERNAL_ERROR)
        };
        error.downcast().unwrap_or_else(logged).into()
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::NoCapacity(why) => ErrorKind::InsufficientCapacity.because(why).into(),
            Refusal::Missing(why) => not_found(why),
            Refusal::Conflict(why) => ErrorKind::Conflict.because(why).into(),
            Refusal::NotDone(_) | Refusal::Unable(_) => {
                ErrorKind::Internal.because(refusal.to_string()).into()
            }
            Refusal::Unreachable(_) | Refusal::Unanswered(_) => {
                tracing::warn!("giving a host an order: {refusal}");
                ErrorKind::Internal
                    .because(format!("{INTERNAL_ERROR} Its host does not answer."))
                    .into()
            }
            other => anyhow::Error::from(other).context("the host refused an order").into(),
        }
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        self.in_dialect(Dialect::Rest)
    }
}
