//! Cuts off a guest that floods the channel.
//!
//! Flow control bounds the data that a guest can send, but not its other frames, each of which costs
//! the host time. An honest guest sends those only in answer to ours. So each write of the host's
//! earns it credit, and each such frame spends some.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

const HEADER_BYTES: usize = 9;
const FIRST_CREDIT: usize = 64;
/// Far more than can be owed on all the streams that a microVM may have open.
const MOST_CREDIT: usize = 1 << 20;
/// The smallest frame that the host writes is a bare header.
const BYTES_PER_CREDIT: usize = 2;
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RESET: u8 = 3;
const SETTINGS: u8 = 4;
const GO_AWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;

pub(crate) struct Metered<L> {
    link: L,
    meter: Meter,
}

struct Meter {
    credit: usize,
    /// Its own, and the answer to ours. The host answers each, which must earn nothing for long.
    settings_left: usize,
    header: Vec<u8>,
    payload_left: usize,
}

impl<L> Metered<L> {
    pub(crate) fn new(link: L) -> Self {
        Self { link, meter: Meter::new() }
    }
}

impl Meter {
    fn new() -> Self {
        Self { credit: FIRST_CREDIT, settings_left: 2, header: Vec::new(), payload_left: 0 }
    }

    fn wrote(&mut self, bytes: usize) {
        self.credit = MOST_CREDIT.min(self.credit + bytes / BYTES_PER_CREDIT);
    }

    /// `None` if these bytes overdraw its credit, or hold a frame that guest-init never sends.
    fn read(&mut self, mut bytes: &[u8]) -> Option<()> {
        while !bytes.is_empty() {
            let skipped = self.payload_left.min(bytes.len());
            let (head, rest) = bytes[skipped..]
                .split_at((HEADER_BYTES - self.header.len()).min(bytes.len() - skipped));
            (self.payload_left, bytes) = (self.payload_left - skipped, rest);
            self.header.extend(head);
            if let [high, middle, low, kind, _, _, _, _, _] = self.header[..] {
                self.payload_left = usize::from_be_bytes([0, 0, 0, 0, 0, high, middle, low]);
                self.header.clear();
                match kind {
                    DATA if self.payload_left > 0 => {}
                    DATA | HEADERS | RESET | GO_AWAY | WINDOW_UPDATE => {
                        self.credit = self.credit.checked_sub(1)?
                    }
                    SETTINGS => self.settings_left = self.settings_left.checked_sub(1)?,
                    _ => return None,
                }
            }
        }
        Some(())
    }
}

impl<L: AsyncRead + Unpin> AsyncRead for Metered<L> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buf.filled().len();
        ready!(Pin::new(&mut self.link).poll_read(cx, buf))?;
        if self.meter.read(&buf.filled()[before..]).is_none() {
            // A read that fails must have read nothing.
            buf.set_filled(before);
            return Poll::Ready(Err(io::Error::other("the guest sends frames unasked")));
        }
        Poll::Ready(Ok(()))
    }
}

impl<L: AsyncWrite + Unpin> AsyncWrite for Metered<L> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.as_mut().poll_write_vectored(cx, &[IoSlice::new(buf)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let length = ready!(Pin::new(&mut self.link).poll_write_vectored(cx, bufs))?;
        self.meter.wrote(length);
        Poll::Ready(Ok(length))
    }

    fn is_write_vectored(&self) -> bool {
        self.link.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.link).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.link).poll_shutdown(cx)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const PING: u8 = 6;

    proptest! {
        #[test]
        fn however_the_bytes_are_cut_data_is_free_and_the_rest_takes_credit(
            frames in prop::collection::vec((prop_oneof![99 => Just(DATA), 99 => Just(WINDOW_UPDATE), 1 => Just(PING)], 0..20_u8), 0..200),
            piece in 1..50_usize,
        ) {
            let encode = |&(kind, length): &(u8, u8)| [vec![0, 0, length, kind, 0, 0, 0, 0, 1], vec![PING; length.into()]].concat();
            let (bytes, mut meter) = (Vec::from_iter(frames.iter().flat_map(encode)), Meter::new());
            let spent = frames.iter().filter(|&&(kind, length)| kind != DATA || length == 0).count();
            let is_honest = spent <= FIRST_CREDIT && frames.iter().all(|it| it.0 != PING);
            prop_assert_eq!(bytes.chunks(piece).all(|it| meter.read(it).is_some()), is_honest);
        }
    }
}
