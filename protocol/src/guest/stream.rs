//! One HTTP/2 stream as a pipe of bytes in both directions.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use h2::client::ResponseFuture;
use h2::{Reason, RecvStream, SendStream};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::MAX_FRAME;

/// Dropping it before both directions have ended resets the stream.
pub struct Stream {
    send: SendStream<Bytes>,
    has_written: bool,
    incoming: Incoming,
    unread: Bytes,
}

enum Incoming {
    Awaited(ResponseFuture),
    Open(RecvStream),
    Refused,
}

impl Stream {
    /// The host's end. It can be written at once, which saves a round trip; if the guest turns
    /// the stream down, the first read fails with `ConnectionRefused`.
    pub fn opened(send: SendStream<Bytes>, response: ResponseFuture) -> Self {
        Self::new(send, Incoming::Awaited(response))
    }

    /// The guest's end.
    pub fn accepted(send: SendStream<Bytes>, receive: RecvStream) -> Self {
        Self::new(send, Incoming::Open(receive))
    }

    fn new(send: SendStream<Bytes>, incoming: Incoming) -> Self {
        Self { send, has_written: false, incoming, unread: Bytes::new() }
    }

    /// Waits until the guest has taken the stream on.
    pub async fn confirmed(&mut self) -> io::Result<()> {
        std::future::poll_fn(|cx| self.poll_open(cx).map_ok(drop)).await
    }

    /// Sends the last bytes and the end of this direction in one frame.
    pub fn finish(&mut self, last: impl Into<Bytes>) -> io::Result<()> {
        self.send.send_data(last.into(), true).map_err(io::Error::other)
    }

    fn poll_open(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<&mut RecvStream>> {
        if let Incoming::Awaited(response) = &mut self.incoming {
            let response = ready!(Pin::new(response).poll(cx)).map_err(io::Error::other);
            self.incoming = Incoming::Refused;
            self.incoming = match response? {
                response if response.status().is_success() => Incoming::Open(response.into_body()),
                _ => Incoming::Refused,
            };
        }
        Poll::Ready(match &mut self.incoming {
            Incoming::Open(receive) => Ok(receive),
            _ => Err(io::ErrorKind::ConnectionRefused.into()),
        })
    }

    /// The next bytes that arrived, or `None` at the end.
    fn poll_data(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Option<Bytes>>> {
        let receive = ready!(self.poll_open(cx))?;
        Poll::Ready(match ready!(receive.poll_data(cx)) {
            Some(Ok(data)) => {
                // This fails only on a closed stream, which the next poll reports.
                let _ = receive.flow_control().release_capacity(data.len());
                Ok(Some(data))
            }
            Some(Err(error)) if error.reason() != Some(Reason::NO_ERROR) => {
                Err(io::Error::other(error))
            }
            _ => Ok(None),
        })
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        while self.unread.is_empty() {
            let Some(data) = ready!(self.poll_data(cx))? else { break };
            self.unread = data;
        }
        let length = self.unread.len().min(buf.remaining());
        buf.put_slice(&self.unread[..length]);
        self.unread.advance(length);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Stream {
    /// Queues one frame once the peer has room for all earlier ones. So at most one frame waits
    /// beyond the window, and the first leaves in the same packet as the stream's headers.
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        if std::mem::replace(&mut self.has_written, true) {
            self.send.reserve_capacity(1);
            while self.send.capacity() == 0 {
                let granted = ready!(self.send.poll_capacity(cx));
                granted.ok_or(io::ErrorKind::BrokenPipe)?.map_err(io::Error::other)?;
            }
        }
        let frame = &buf[..buf.len().min(MAX_FRAME as usize)];
        self.send.send_data(Bytes::copy_from_slice(frame), false).map_err(io::Error::other)?;
        Poll::Ready(Ok(frame.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(self.finish(Bytes::new()))
    }
}
