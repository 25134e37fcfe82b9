//! A slot's resolver: passes the guest's queries to the host's own name servers.
//!
//! Those are often on loopback or a private address, where the guest itself may not go.

use std::io;
use std::net::{self, IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use hearth_protocol::guest::GATEWAY_ADDRESS;
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

pub(super) const PORT: u16 = 53;
/// The most that one guest can have under way. Beyond it, queries wait in the socket or are lost.
const MOST_QUERIES: usize = 64;
const LARGEST_DATAGRAM: usize = 4096;
/// For one name server. Resolvers in guests give up after five seconds.
const PATIENCE: Duration = Duration::from_secs(2);
const TCP_LIFETIME: Duration = Duration::from_secs(10);

/// Binds in this thread's namespace, and serves on its runtime until the handle is dropped.
pub(super) fn serve() -> io::Result<AbortOnDropHandle<()>> {
    let address = (GATEWAY_ADDRESS, PORT);
    let (udp, tcp) = (net::UdpSocket::bind(address)?, net::TcpListener::bind(address)?);
    udp.set_nonblocking(true)?;
    tcp.set_nonblocking(true)?;
    let (udp, tcp) = (Arc::new(UdpSocket::from_std(udp)?), TcpListener::from_std(tcp)?);
    Ok(AbortOnDropHandle::new(tokio::spawn(async move {
        let mut queries = JoinSet::new();
        let mut datagram = [0; LARGEST_DATAGRAM];
        loop {
            let has_room = queries.len() < MOST_QUERIES;
            tokio::select! {
                Ok((length, guest)) = udp.recv_from(&mut datagram), if has_room => {
                    queries.spawn(relay_udp(datagram[..length].to_vec(), udp.clone(), guest));
                }
                Ok((guest, _)) = tcp.accept(), if has_room => {
                    queries.spawn(relay_tcp(guest));
                }
                Some(_) = queries.join_next() => {}
                else => tokio::time::sleep(PATIENCE).await,
            }
        }
    })))
}

async fn relay_udp(query: Vec<u8>, slot: Arc<UdpSocket>, guest: SocketAddr) -> io::Result<()> {
    let mut answer = vec![0; LARGEST_DATAGRAM];
    for server in name_servers() {
        let any: IpAddr = if server.is_ipv4() {
            Ipv4Addr::UNSPECIFIED.into()
        } else {
            Ipv6Addr::UNSPECIFIED.into()
        };
        let ask = async {
            let upstream = UdpSocket::bind((any, 0)).await?;
            upstream.connect(server).await?;
            upstream.send(&query).await?;
            upstream.recv(&mut answer).await
        };
        if let Ok(Ok(length)) = timeout(PATIENCE, ask).await {
            return slot.send_to(&answer[..length], guest).await.map(drop);
        }
    }
    Ok(())
}

async fn relay_tcp(mut guest: TcpStream) -> io::Result<()> {
    let relay = async {
        let mut upstream = TcpStream::connect(&*name_servers()).await?;
        tokio::io::copy_bidirectional(&mut guest, &mut upstream).await.map(drop)
    };
    timeout(TCP_LIFETIME, relay).await?
}

/// Read for each query, since a laptop's change as it moves.
fn name_servers() -> Vec<SocketAddr> {
    let text = std::fs::read("/etc/resolv.conf").unwrap_or_default();
    let (config, _) = resolv_conf::Config::parse_with_errors(&text);
    config
        .get_nameservers_or_local()
        .into_iter()
        .map(|ip| (IpAddr::from(ip), PORT).into())
        .collect()
}
