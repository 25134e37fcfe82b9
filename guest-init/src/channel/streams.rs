//! Serves one stream: a call, a tunnel to a port, a shell, or the export of changes.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use h2::RecvStream;
use h2::server::SendResponse;
use hearth_protocol::guest::{
    CHANGES_PREFIX, GUEST_ADDRESS, MAX_FRAME, PORT_PREFIX, SHELL_PREFIX, Stream,
};
use http::{Request, Response, StatusCode};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_util::io::SyncIoBridge;

use super::calls;
use crate::guest::Guest;

/// Where an app may be listening, likeliest first.
const LOCAL_ADDRESSES: [IpAddr; 3] =
    [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST), IpAddr::V4(GUEST_ADDRESS)];
const QUICK_TRIES: usize = 10;
const QUICK_TRY: Duration = Duration::from_millis(100);

/// An error resets the stream, which is all that the host needs to know.
pub(super) async fn serve(
    guest: Rc<Guest>,
    request: Request<RecvStream>,
    mut respond: SendResponse<Bytes>,
) -> Result<()> {
    let (head, body) = request.into_parts();
    let path = head.uri.path();
    // What a stream needs is got first, so that its status can tell the host of a failure.
    let mut accept = |is_ready: bool| {
        let status = if is_ready { StatusCode::OK } else { StatusCode::BAD_GATEWAY };
        anyhow::Ok(respond.send_response(Response::builder().status(status).body(())?, !is_ready)?)
    };
    if let Some(port) = path.strip_prefix(PORT_PREFIX) {
        let app = connect(&guest, port.parse()?).await;
        let (mut stream, size) = (Stream::accepted(accept(app.is_ok())?, body), MAX_FRAME as usize);
        tokio::io::copy_bidirectional_with_sizes(&mut stream, &mut app?, size, size).await?;
        return Ok(());
    }
    if let Some(name) = path.strip_prefix(SHELL_PREFIX) {
        let app = guest.running_app()?;
        let shell = guest.shells.open(name, &app, &guest.freezer);
        let stream = Stream::accepted(accept(shell.is_ok())?, body);
        return shell?.relay(stream, &app).await;
    }
    let stream = Stream::accepted(accept(true)?, body);
    if let Some(mount) = path.strip_prefix(CHANGES_PREFIX) {
        return export_changes(&guest, mount.to_owned(), stream).await;
    }
    calls::serve(&guest, path, stream).await
}

async fn connect(guest: &Guest, port: u16) -> io::Result<TcpStream> {
    let addresses = LOCAL_ADDRESSES.map(|address| SocketAddr::new(address, port));
    loop {
        match dial(&addresses).await {
            Ok(app) => return app.set_nodelay(true).map(|()| app),
            Err(_) if guest.app_may_yet_listen() => {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            Err(error) => return Err(error),
        }
    }
}

/// After a restore gVisor ignores about every other call from a port whose last connection is in
/// TIME-WAIT, until that is over. The next try gets another port. The last waits for a busy app.
async fn dial(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    for _ in 0..QUICK_TRIES {
        if let Ok(outcome) = timeout(QUICK_TRY, TcpStream::connect(addresses)).await {
            return outcome;
        }
    }
    TcpStream::connect(addresses).await
}

async fn export_changes(guest: &Guest, mount: String, stream: Stream) -> Result<()> {
    let mut out = SyncIoBridge::new(stream);
    let changes = guest.enter_changes()?;
    let export = move || {
        changes.archive(&mount, &mut out).inspect_err(|error| eprintln!("{error:#}"))?;
        Ok(out.shutdown()?)
    };
    tokio::task::spawn_blocking(export).await?
}
