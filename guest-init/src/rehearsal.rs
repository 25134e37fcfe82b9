//! For a guest that waits in the pool: runs the kernel's code that its first request will need, so
//! that the host has mapped those pages by then.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::time::Duration;

use socket2::SockRef;

/// One exchange on loopback. It leaves nothing behind, not even a port in TIME-WAIT.
pub(crate) fn exchange() -> io::Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    // The image may have a firewall of its own.
    let mut client =
        TcpStream::connect_timeout(&listener.local_addr()?, Duration::from_millis(500))?;
    listener.set_nonblocking(true)?;
    let (mut server, _) = listener.accept()?;
    server.set_nonblocking(true)?;
    SockRef::from(&server).set_linger(Some(Duration::ZERO))?;
    client.write_all(b"?")?;
    server.read_exact(&mut [0])
}
