//! Pseudo-terminals.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;

use anyhow::Result;
use hearth_protocol::inside::TerminalSize;
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{Winsize, tcsetwinsize};

pub(crate) const TERM: (&str, &str) = ("TERM", "xterm-256color");

/// Returns our end, which never blocks, and the process's.
pub(crate) fn open(size: TerminalSize) -> Result<(OwnedFd, OwnedFd)> {
    let outer = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
    pty::unlockpt(&outer)?;
    rustix::io::ioctl_fionbio(&outer, true)?;
    resize(&outer, size)?;
    let name = pty::ptsname(&outer, [])?.into_string()?;
    let inner = File::options().read(true).write(true).custom_flags(libc::O_NOCTTY).open(name)?;
    Ok((outer, inner.into()))
}

pub(crate) fn resize(outer: &OwnedFd, TerminalSize { columns, rows }: TerminalSize) -> Result<()> {
    Ok(tcsetwinsize(outer, Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 })?)
}
