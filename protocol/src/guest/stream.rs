//! One HTTP/2 stream as a pipe of bytes in both directions.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use h2::client::ResponseFuture;
use h2::{Reason, RecvStream, SendStream};
use serde::Serialize;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};

use super::{MAX_FRAME, MAX_MESSAGE};

/// One message of a stream.
pub fn json_line(message: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).expect("a message is plain data");
    line.push(b'\n');
    line
}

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

    /// The next line with its end, or `None` if the other side has finished.
    pub async fn next_line(&mut self) -> io::Result<Option<Vec<u8>>> {
        let mut line = Vec::new();
        AsyncReadExt::take(self, MAX_MESSAGE).read_until(b'\n', &mut line).await?;
        match line.last() {
            None => Ok(None),
            Some(b'\n') => Ok(Some(line)),
            Some(_) => Err(io::Error::other("a message is cut short, or longer than 4 MiB")),
        }
    }

    /// The next bytes as they arrived, without a copy. They are empty at the end.
    pub async fn next_bytes(&mut self) -> io::Result<Bytes> {
        self.fill_buf().await?;
        Ok(std::mem::take(&mut self.unread))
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
        let unread = ready!(self.as_mut().poll_fill_buf(cx))?;
        let length = unread.len().min(buf.remaining());
        buf.put_slice(&unread[..length]);
        self.unread.advance(length);
        Poll::Ready(Ok(()))
    }
}

impl AsyncBufRead for Stream {
    fn poll_fill_buf(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<&[u8]>> {
        let stream = self.get_mut();
        while stream.unread.is_empty() {
            let Some(data) = ready!(stream.poll_data(cx))? else { break };
            stream.unread = data;
        }
        Poll::Ready(Ok(&stream.unread))
    }

    fn consume(mut self: Pin<&mut Self>, length: usize) {
        self.unread.advance(length);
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
