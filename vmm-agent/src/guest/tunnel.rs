//! HTTP to the app. The host speaks it, through tunnels that guest-init relays without a look.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures::future::BoxFuture;
use hearth_protocol::guest::{PORT_PREFIX, Stream};
use http::{Request, Response, Uri};
use http_body_util::combinators::BoxBody;
use hyper::body::Incoming;
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::client::legacy::{Builder, Client};
use hyper_util::rt::{TokioExecutor, TokioIo};

use super::channel::Streams;

pub(crate) type Body = BoxBody<Bytes, hyper::Error>;

/// Per port. A burst may open more, but they close when it is over.
const MOST_IDLE_TUNNELS: usize = 64;

#[derive(Clone)]
pub(crate) struct AppClient(Arc<Client<Streams, Body>>);

impl AppClient {
    pub(super) fn pooled(streams: Streams) -> Self {
        Self(builder().pool_max_idle_per_host(MOST_IDLE_TUNNELS).build(streams).into())
    }

    /// For a request that must not meet a connection which the app is just closing.
    pub(super) fn unpooled(streams: Streams) -> Self {
        Self(builder().pool_max_idle_per_host(0).build(streams).into())
    }

    /// Only the path and query of the request's URI count.
    pub(crate) async fn send(
        &self,
        port: u16,
        mut request: Request<Body>,
    ) -> anyhow::Result<Response<Incoming>> {
        let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
        let uri = Uri::builder().scheme("http").authority(format!("localhost:{port}"));
        *request.uri_mut() = uri.path_and_query(path).build()?;
        Ok(self.0.request(request).await?)
    }
}

fn builder() -> Builder {
    let mut builder = Client::builder(TokioExecutor::new());
    // Some small servers look headers up by their usual spelling.
    builder.http1_title_case_headers(true);
    builder
}

impl tower::Service<Uri> for Streams {
    type Response = Tunnel;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Tunnel>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let (streams, port) = (self.clone(), uri.port_u16().unwrap_or(80));
        Box::pin(async move {
            let stream = streams.open(&format!("{PORT_PREFIX}{port}")).await?;
            Ok(Tunnel(TokioIo::new(stream)))
        })
    }
}

/// A stream in the form that hyper's connection pool takes.
pub(crate) struct Tunnel(TokioIo<Stream>);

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
