//! Passes an admitted request to the app and its answer back, frame by frame.

use std::sync::Arc;

use hearth_protocol::Endpoint;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::request::Parts;
use http::{Request, Response, Version};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use uuid::Uuid;

use super::Proxy;
use super::admission::Denial;
use crate::guest::Body;
use crate::lifecycle::{Exchange, Pass};

const REQUEST_ID: HeaderName = HeaderName::from_static("x-amzn-requestid");
/// Headers that are for the proxy, or from it.
const PROXY_PREFIX: &str = "x-aws-proxy-";
const HOP_BY_HOP: [&str; 6] =
    ["connection", "keep-alive", "proxy-connection", "te", "transfer-encoding", "upgrade"];

impl Proxy {
    pub(super) async fn answer(
        &self,
        endpoint: Endpoint,
        request: Request<Incoming>,
    ) -> Response<Body> {
        let id = HeaderValue::try_from(Uuid::new_v4().to_string()).expect("a UUID is plain text");
        let forwarded = self.forward(endpoint, request, &id).await;
        let mut response = forwarded.unwrap_or_else(Denial::into_response);
        response.headers_mut().insert(REQUEST_ID, id);
        response
    }

    async fn forward(
        &self,
        endpoint: Endpoint,
        request: Request<Incoming>,
        id: &HeaderValue,
    ) -> Result<Response<Body>, Denial> {
        let (mut head, body) = request.into_parts();
        let (Pass { channel, exchange }, port) = self.admit(endpoint, &head).await?;
        let exchange = Arc::new(exchange);
        strip(&mut head.headers);
        head.headers.insert(REQUEST_ID, id.clone());
        as_http1(&mut head);

        let response =
            channel.app.send(port, Request::from_parts(head, watched(body, &exchange))).await;
        exchange.answered();
        let (mut head, body) = response.map_err(|_| Denial::AppUnreachable)?.into_parts();
        strip(&mut head.headers);
        // An app that speaks HTTP/1.0 must not cost the client its connection.
        head.version = Version::HTTP_11;
        Ok(Response::from_parts(head, watched(body, &exchange)))
    }
}

/// Each frame counts as activity, and the exchange lasts as long as the body.
fn watched(body: Incoming, exchange: &Arc<Exchange>) -> Body {
    let exchange = Arc::clone(exchange);
    body.inspect_frame(move |_| exchange.touch()).boxed()
}

fn strip(headers: &mut HeaderMap) {
    let listed = headers.get_all(header::CONNECTION).iter().filter_map(|value| value.to_str().ok());
    let listed =
        listed.flat_map(|names| names.split(',')).filter_map(|name| name.trim().parse().ok());
    let is_ours = |name: &&HeaderName| {
        name.as_str().starts_with(PROXY_PREFIX) || HOP_BY_HOP.contains(&name.as_str())
    };
    let unwanted: Vec<HeaderName> = headers.keys().filter(is_ours).cloned().chain(listed).collect();
    for name in unwanted {
        headers.remove(name);
    }
}

/// HTTP/2 has the host in its URI, and may split the cookies over several headers.
fn as_http1(head: &mut Parts) {
    if std::mem::replace(&mut head.version, Version::HTTP_11) != Version::HTTP_2 {
        return;
    }
    if let Some(host) = head.uri.authority().and_then(|host| host.as_str().parse().ok()) {
        head.headers.insert(header::HOST, host);
    }
    let cookies: Vec<_> =
        head.headers.get_all(header::COOKIE).iter().map(HeaderValue::as_bytes).collect();
    if cookies.len() > 1
        && let Ok(joined) = HeaderValue::from_bytes(&cookies.join(&b"; "[..]))
    {
        head.headers.insert(header::COOKIE, joined);
    }
}
