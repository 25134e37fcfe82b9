//! How an operation fails, and how that goes on the wire.

use axum::Json;
use axum::response::{IntoResponse, Response};
use hearth_protocol::api::{ApiError, ERROR_TYPE_HEADER, ErrorKind};
use hearth_protocol::host::{INTERNAL_ERROR, Refusal};
use http::StatusCode;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug)]
pub(crate) struct Error(pub(crate) ApiError);

pub(crate) fn invalid(message: impl Into<String>) -> Error {
    ErrorKind::Validation.because(message).into()
}

pub(crate) fn not_found(message: impl Into<String>) -> Error {
    ErrorKind::NotFound.because(message).into()
}

impl From<ApiError> for Error {
    fn from(error: ApiError) -> Self {
        Self(error)
    }
}

/// A fault of ours. The cause goes to the operator's log, and not to the caller.
impl From<anyhow::Error> for Error {
    fn from(error: anyhow::Error) -> Self {
        tracing::error!("{error:#}");
        ErrorKind::Internal.because(INTERNAL_ERROR).into()
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::NoCapacity(why) => ErrorKind::InsufficientCapacity.because(why).into(),
            Refusal::NotDone(_) => ErrorKind::Internal.because(refusal.to_string()).into(),
            other => anyhow::Error::from(other).context("the host refused an order").into(),
        }
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let status =
            StatusCode::from_u16(self.0.kind.status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        (status, [(ERROR_TYPE_HEADER, self.0.kind.to_string())], Json(self.0)).into_response()
    }
}
