//! Standard input, and the terminal behind it, for commands that hand them to a guest.

use std::io::{self, Read};

use hearth_protocol::inside::TerminalSize;
use rustix::termios::{self, OptionalActions, Termios};
use tokio::sync::mpsc;

const READ_BYTES: usize = 256 << 10;
const QUEUED_READS: usize = 8;

/// On a thread of its own, since a read of standard input cannot be called off.
pub(crate) fn read_input() -> mpsc::Receiver<Vec<u8>> {
    let (send, input) = mpsc::channel(QUEUED_READS);
    std::thread::spawn(move || {
        let mut chunk = vec![0; READ_BYTES];
        while let Ok(length @ 1..) = io::stdin().read(&mut chunk)
            && send.blocking_send(chunk[..length].to_vec()).is_ok()
        {}
    });
    input
}

/// `None` if standard output is no terminal, or one of no size.
pub(crate) fn window_size() -> Option<TerminalSize> {
    let size = termios::tcgetwinsize(io::stdout()).ok().filter(|it| it.ws_col > 0)?;
    Some(TerminalSize { columns: size.ws_col, rows: size.ws_row })
}

/// Puts the terminal back as it was when dropped.
pub(crate) struct RawMode(Termios);

impl RawMode {
    /// `None` if standard input is no terminal.
    pub(crate) fn enter() -> io::Result<Option<Self>> {
        let Ok(before) = termios::tcgetattr(io::stdin()) else { return Ok(None) };
        let mut raw = before.clone();
        raw.make_raw();
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        Ok(Some(Self(before)))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Drain, &self.0);
    }
}
