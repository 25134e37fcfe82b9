//! The endpoints: TLS in, a token checked, and the request streamed to the guest and back.
//!
//! One listener on loopback serves all microVMs. Each has an address of its own there, which
//! picks the certificate, and which its tokens name.

mod admission;
mod authority;
mod forward;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;
use std::{convert::Infallible, io};

use anyhow::{Context, Result, bail};
use hearth_protocol::Endpoint;
use hearth_protocol::token::TokenKey;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::timeout;

pub(crate) use self::authority::Authority;
use crate::agent::Services;

const BACKLOG: u32 = 4096;
const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(10);
/// Also how long an HTTP/1 connection may sit between requests.
const HEADER_PATIENCE: Duration = Duration::from_secs(120);

pub(crate) struct Proxy {
    pub(crate) services: Arc<Services>,
    pub(crate) authority: Authority,
    pub(crate) token_key: TokenKey,
}

pub fn listen_for_endpoints(port: u16) -> Result<TcpListener> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    // Every address of 127.0.0.0/8, and no way in from another machine.
    socket.bind_device(Some(b"lo"))?;
    match socket.bind((Ipv4Addr::UNSPECIFIED, port).into()).and_then(|()| socket.listen(BACKLOG)) {
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => bail!(
            "port {port}, for the microVMs' endpoints, is in use. Stop what listens there (`ss \
             -ltnp` names it), or set `endpoint_port` in a file for --config"
        ),
        listener => listener.with_context(|| format!("listening on port {port}")),
    }
}

impl Proxy {
    pub(crate) async fn serve(self: Arc<Self>, listener: TcpListener) {
        loop {
            match listener.accept().await {
                Ok((client, _)) => drop(tokio::spawn(Arc::clone(&self).serve_client(client))),
                Err(error) => {
                    tracing::warn!("accepting a connection to an endpoint: {error}");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    }

    /// An error is the client's affair, so nobody looks at it.
    async fn serve_client(self: Arc<Self>, client: TcpStream) -> Result<()> {
        let SocketAddr::V4(address) = client.local_addr()? else { return Ok(()) };
        client.set_nodelay(true)?;
        let acceptor = self.authority.acceptor_for(*address.ip())?;
        let client = timeout(HANDSHAKE_PATIENCE, acceptor.accept(client)).await??;

        let service = service_fn(|request| {
            let proxy = Arc::clone(&self);
            async move { Ok::<_, Infallible>(proxy.answer(Endpoint(address), request).await) }
        });
        let mut http = auto::Builder::new(TokioExecutor::new());
        http.http1().timer(TokioTimer::new()).header_read_timeout(HEADER_PATIENCE);
        http.serve_connection(TokioIo::new(client), service)
            .await
            .map_err(anyhow::Error::from_boxed)
    }
}
