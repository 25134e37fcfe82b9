//! Decides whether a request may reach a guest, and answers as AWS does when it may not.

use hearth_protocol::api::Hook;
use hearth_protocol::token::{
    Access, Claims, DEFAULT_PORT, ERROR_HEADER, PORT_HEADER, TOKEN_HEADER,
};
use hearth_protocol::{Endpoint, SealError, Timestamp};
use http::request::Parts;
use http::{HeaderValue, Method, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use percent_encoding::percent_decode_str;

use super::Proxy;
use super::websocket::Offer;
use crate::guest::Body;
use crate::lifecycle::Pass;

#[derive(Clone, Copy, Debug)]
pub(super) enum Denial {
    BadRequest(&'static str),
    NoToken,
    ForeignToken,
    ExpiredToken,
    PortNotAllowed,
    HookPath,
    NoIngress,
    NoShell,
    MicrovmUnreachable,
    AppUnreachable,
}

impl Denial {
    pub(super) fn into_response(self) -> Response<Body> {
        let (forbidden, bad_gateway) = (StatusCode::FORBIDDEN, StatusCode::BAD_GATEWAY);
        let (status, code, text) = match self {
            Self::BadRequest(text) => (StatusCode::BAD_REQUEST, "BAD_REQUEST", text),
            Self::NoToken => (forbidden, "UNAUTHORIZED", "Request missing authentication"),
            Self::ForeignToken => (forbidden, "UNAUTHORIZED", "Token authentication failed"),
            Self::ExpiredToken => (forbidden, "UNAUTHORIZED", "Token expired"),
            Self::PortNotAllowed => (forbidden, "UNAUTHORIZED", "Access to port denied"),
            Self::HookPath => (forbidden, "UNAUTHORIZED", "Access to lifecycle hooks denied"),
            Self::NoIngress => {
                (forbidden, "UNAUTHORIZED", "The MicroVM has no ingress connector for HTTP")
            }
            Self::NoShell => {
                (bad_gateway, "APP_CONNECT_FAILED", "The image has neither /bin/bash nor /bin/sh")
            }
            Self::MicrovmUnreachable => (bad_gateway, "MICROVM_CONNECT_FAILED", ""),
            Self::AppUnreachable => (bad_gateway, "APP_CONNECT_FAILED", ""),
        };
        let mut response = Response::new(Full::from(text).map_err(|never| match never {}).boxed());
        *response.status_mut() = status;
        response.headers_mut().insert(ERROR_HEADER, HeaderValue::from_static(code));
        response
    }
}

/// A request that may go on.
pub(super) struct Admitted {
    pub(super) pass: Pass,
    pub(super) endpoint: Endpoint,
    /// `None` for the shell.
    pub(super) port: Option<u16>,
}

impl Proxy {
    /// `dialled` is the name or address that the connection was made to. Only a request with a
    /// good token learns whether the microVM exists, wakes it, or counts as its activity.
    pub(super) async fn admit(
        &self,
        dialled: &str,
        request: &Parts,
        offer: &Offer,
    ) -> Result<Admitted, Denial> {
        let text = |name| request.headers.get(name).map(|value| value.to_str().unwrap_or_default());
        let token = text(TOKEN_HEADER).or(offer.token.as_deref()).ok_or(Denial::NoToken)?;
        let Claims { microvm, endpoint, access, expires_at } =
            self.services.seal_key.open(token).map_err(|error| match error {
                SealError::Malformed => Denial::NoToken,
                SealError::Forged => Denial::ForeignToken,
            })?;
        // Over HTTP/2 a client may reuse a connection for any name that its certificate covers.
        let is_own = |host: &str| host.eq_ignore_ascii_case(endpoint.host());
        if !(is_own(dialled) || request.uri.host().is_some_and(is_own)) {
            return Err(Denial::ForeignToken);
        }
        if Timestamp::now() >= expires_at {
            return Err(Denial::ExpiredToken);
        }
        let port = text(PORT_HEADER).or(offer.port.as_deref()).map_or(Ok(DEFAULT_PORT), str::parse);
        let port = port.map_err(|_| Denial::BadRequest("X-aws-proxy-port is not a port number"))?;
        let port = match access {
            Access::Ports(ports) if ports.contains(port) => Some(port),
            Access::Ports(_) => return Err(Denial::PortNotAllowed),
            Access::Shell => None,
        };
        if request.method == Method::CONNECT {
            return Err(Denial::BadRequest("CONNECT is not supported"));
        }

        let instance = self.services.instances.read().get(&microvm).cloned();
        let instance = instance.ok_or(Denial::MicrovmUnreachable)?;
        if port.is_some() && !instance.spec.has_ingress {
            return Err(Denial::NoIngress);
        }
        // On every port, since one server may well listen on two.
        if instance.hook_port.is_some() && could_be_a_hook(request.uri.path()) {
            return Err(Denial::HookPath);
        }
        Ok(Admitted {
            pass: instance.admit().await.ok_or(Denial::MicrovmUnreachable)?,
            endpoint,
            port,
        })
    }
}

/// Reads the path as loosely as any web framework might.
fn could_be_a_hook(path: &str) -> bool {
    let path = percent_decode_str(path).decode_utf8_lossy().to_lowercase();
    let segments = path.split(['/', '\\']).filter_map(|segment| segment.split(';').next());
    let mut wanted = Hook::PATH_PREFIX.split('/').filter(|it| !it.is_empty()).peekable();
    // Whatever stands between the prefix's segments could be undone by a `..`.
    for segment in segments {
        wanted.next_if_eq(&segment);
    }
    wanted.peek().is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_spelling_of_a_hook_path_slips_through() {
        for path in [
            "/aws/lambda-microvms/runtime/v1/run",
            "//AWS/lambda-microvms//runtime/v1/run/",
            "/%61ws/lambda-microvms%2Fruntime/v1/run",
            "/x/../aws/./lambda-microvms/y/../runtime;a/v1/run",
        ] {
            assert!(could_be_a_hook(path), "{path}");
        }
        for path in ["/", "/aws/lambda-microvms", "/runtime/v1/run"] {
            assert!(!could_be_a_hook(path), "{path}");
        }
    }
}
