//! The other AWS services that clients of Lambda MicroVMs call, as far as they call them.

pub(crate) mod identity;
pub(crate) mod log_filter;
mod log_groups;
mod logs;
pub(crate) mod s3;

use std::collections::HashMap;

use axum::response::Response;
use hearth_protocol::api::ErrorKind;
use http::request::Parts;

use crate::error::{Dialect, Error, Result, TARGET_HEADER};
use crate::{Caller, Plane};

/// Serves a request whose signature has been checked. S3 has its own way in.
pub(crate) async fn answer(
    plane: &Plane,
    caller: &Caller,
    service: &str,
    head: &Parts,
    body: &[u8],
) -> Result<Response> {
    match Dialect::of(&head.headers) {
        Dialect::Json => {
            let target = String::from_utf8_lossy(head.headers[TARGET_HEADER].as_bytes());
            let operation = target.rsplit('.').next().unwrap_or_default();
            match service {
                "logs" => logs::answer(plane, caller, operation, body).await,
                _ => Err(not_served(service, operation)),
            }
        }
        Dialect::Query => {
            let form: HashMap<String, String> =
                serde_urlencoded::from_bytes(body).unwrap_or_default();
            identity::answer(plane, caller, service, &form).await
        }
        Dialect::Rest => Err(not_served(service, &format!("{} {}", head.method, head.uri.path()))),
    }
}

fn not_served(service: &str, operation: &str) -> Error {
    ErrorKind::UnknownOperation
        .because(format!("Hearth does not serve {operation} of the service {service}."))
        .into()
}
