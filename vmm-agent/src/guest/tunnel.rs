//! HTTP to the app. The host speaks it, through tunnels that guest-init relays without a look.

use std::collections::HashMap;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::body::Body;
use futures::future::BoxFuture;
use hearth_protocol::guest::{PORT_PREFIX, STREAM_WINDOW, Stream};
use http::{Request, Response, Uri};
use hyper::body::Incoming;
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::client::legacy::{Builder, Client};
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;

use super::channel::Streams;

/// Per port. A burst may open more, but they close when it is over.
const MOST_IDLE_TUNNELS: usize = 64;
/// A request that meets an app closing its idle connection is lost. gunicorn closes one after two
/// seconds, Node and uvicorn after five, so none that is nearly so old is used.
const IDLE_LIFE: Duration = Duration::from_secs(1);
/// Beyond it, as in a scan, idle tunnels are forgotten.
const MOST_PORTS: usize = 256;

#[derive(Clone)]
pub(crate) struct AppClient(Arc<Clients>);

struct Clients {
    builder: Builder,
    streams: Streams,
    by_port: Mutex<HashMap<u16, Client<Port, Body>>>,
}

impl AppClient {
    pub(super) fn pooled(streams: Streams) -> Self {
        Self::new(
            builder().pool_max_idle_per_host(MOST_IDLE_TUNNELS).pool_idle_timeout(IDLE_LIFE),
            streams,
        )
    }

    /// Speaks cleartext HTTP/2, with one connection for each port.
    pub(super) fn http2(streams: Streams) -> Self {
        Self::new(
            builder().http2_only(true).http2_initial_stream_window_size(STREAM_WINDOW),
            streams,
        )
    }

    /// For a request that must not meet a connection which the app is just closing.
    pub(super) fn unpooled(streams: Streams) -> Self {
        Self::new(builder().pool_max_idle_per_host(0), streams)
    }

    fn new(builder: &Builder, streams: Streams) -> Self {
        Self(Arc::new(Clients { builder: builder.clone(), streams, by_port: Mutex::default() }))
    }

    /// Only the path and query of the request's URI count. Without a `Host` header, and over
    /// HTTP/2, the app is addressed as `authority`.
    pub(crate) async fn send(
        &self,
        authority: &str,
        port: u16,
        mut request: Request<Body>,
    ) -> anyhow::Result<Response<Incoming>> {
        let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
        *request.uri_mut() =
            Uri::builder().scheme("http").authority(authority).path_and_query(path).build()?;
        let Clients { builder, streams, by_port } = &*self.0;
        let response = {
            let mut by_port = by_port.lock();
            if by_port.len() >= MOST_PORTS {
                by_port.clear();
            }
            by_port
                .entry(port)
                .or_insert_with(|| builder.build(Port(streams.clone(), port)))
                .request(request)
        };
        Ok(response.await?)
    }
}

fn builder() -> Builder {
    let mut builder = Client::builder(TokioExecutor::new());
    // Some small servers look headers up by their usual spelling.
    builder.http1_title_case_headers(true);
    builder
}

/// Opens tunnels to one port, whatever the URI.
#[derive(Clone)]
struct Port(Streams, u16);

impl tower::Service<Uri> for Port {
    type Response = Tunnel;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Tunnel>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        let Self(streams, port) = self.clone();
        Box::pin(async move {
            let stream = streams.open(&format!("{PORT_PREFIX}{port}")).await?;
            Ok(Tunnel(TokioIo::new(stream)))
        })
    }
}

/// A stream in the form that hyper's connection pool takes.
struct Tunnel(TokioIo<Stream>);

impl Connection for Tunnel {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

impl Read for Tunnel {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buf)
    }
}

impl Write for Tunnel {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
