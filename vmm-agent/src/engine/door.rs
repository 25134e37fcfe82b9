//! Where a guest dials its channel. It is open only while the app is frozen.

use std::io;
use std::{net, os::unix};

use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio_util::either::Either;

pub(crate) type Link = Either<UnixStream, TcpStream>;

pub(crate) struct Door(Either<UnixListener, TcpListener>);

impl Door {
    pub(super) fn unix(listener: unix::net::UnixListener) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        Ok(Self(Either::Left(UnixListener::from_std(listener)?)))
    }

    pub(super) fn tcp(listener: net::TcpListener) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        Ok(Self(Either::Right(TcpListener::from_std(listener)?)))
    }

    pub(crate) async fn accept(&self) -> io::Result<Link> {
        match &self.0 {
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
