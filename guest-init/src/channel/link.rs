//! The connection to the host.

use std::io::{self, IoSlice, Read, Write};
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};

use hearth_protocol::guest::{CHANNEL_PORT, GATEWAY_ADDRESS, PARK};
use socket2::{SockAddr, Socket, Type};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use crate::boot::Platform;

/// The kernel scatters a larger vsock packet over several buffers, and Firecracker before 1.14
/// corrupts such a packet when the host is slow to read.
const LARGEST_VSOCK_WRITE: usize = 30 << 10;

/// Returns a socket on which the host has begun to speak HTTP/2.
///
/// Every snapshot finds guest-init in here, and resets the socket that it waits on. The wait
/// blocks because epoll would miss that: on Firecracker a reset is no read event.
pub(super) fn await_host(platform: &Platform) -> io::Result<Socket> {
    let host = match platform {
        Platform::Firecracker(_) => SockAddr::vsock(libc::VMADDR_CID_HOST, CHANNEL_PORT.into()),
        Platform::Gvisor => SocketAddr::from((GATEWAY_ADDRESS, CHANNEL_PORT)).into(),
    };
    loop {
        let socket = Socket::new(host.domain(), Type::STREAM, None)?;
        if host.is_ipv4() {
            socket.set_tcp_nodelay(true)?;
        }
        socket.connect(&host)?;
        // Peeking is the same call for both kinds of socket.
        let mut socket = std::net::TcpStream::from(socket);
        let mut first = [0];
        while let Ok(1) = socket.peek(&mut first) {
            if first != [PARK] {
                return Ok(socket.into());
            }
            socket.read_exact(&mut first)?;
            socket.write_all(&first)?;
        }
    }
}

pub(super) struct Link {
    /// For reading and writing, this type serves a vsock just as well.
    stream: TcpStream,
    largest_write: usize,
}

impl Link {
    pub(super) fn new(socket: Socket, platform: &Platform) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        let largest_write = match platform {
            Platform::Firecracker(_) => LARGEST_VSOCK_WRITE,
            Platform::Gvisor => usize::MAX,
        };
        Ok(Self { stream: TcpStream::from_std(socket.into())?, largest_write })
    }
}

impl AsyncRead for Link {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buf)
    }
}

impl AsyncWrite for Link {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut room = self.largest_write;
        let fitting = bufs.iter().map(|buf| {
            let length = buf.len().min(room);
            room -= length;
            IoSlice::new(&buf[..length])
        });
        let fitting: Vec<_> = fitting.collect();
        Pin::new(&mut self.stream).poll_write_vectored(cx, &fitting)
    }

    /// Or else a frame's header would be a packet of its own.
    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
