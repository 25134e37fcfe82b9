//! Where a guest dials its channel. It is open only while the app is frozen.

use std::io;
use std::{net, os::unix};

use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio_util::either::Either;

pub(crate) type Link = Either<UnixStream, TcpStream>;

pub(crate) struct Door {
    listener: Either<UnixListener, TcpListener>,
    early: Option<Link>,
}

impl Door {
    pub(super) fn unix(listener: unix::net::UnixListener) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        Ok(Self { listener: Either::Left(UnixListener::from_std(listener)?), early: None })
    }

    pub(super) fn tcp(listener: net::TcpListener) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        Ok(Self { listener: Either::Right(TcpListener::from_std(listener)?), early: None })
    }

    /// Waits for the guest now, so that the next `accept` need not.
    pub(super) async fn accept_early(&mut self) -> io::Result<()> {
        self.early = Some(self.accept().await?);
        Ok(())
    }

    pub(crate) async fn accept(&mut self) -> io::Result<Link> {
        if let Some(link) = self.early.take() {
            return Ok(link);
        }
        match &self.listener {
            Either::Left(listener) => Ok(Either::Left(listener.accept().await?.0)),
            Either::Right(listener) => {
                let (link, _) = listener.accept().await?;
                link.set_nodelay(true)?;
                // A snapshot ends the guest's side without a word, so a polite close would linger.
                link.set_zero_linger()?;
                Ok(Either::Right(link))
            }
        }
    }
}
