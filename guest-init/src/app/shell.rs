//! Root shells on terminals of their own, beside the app and with its environment.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::rc::{Rc, Weak};
use std::time::Duration;

use anyhow::{Context, Result};
use hearth_protocol::guest::{Resize, Stream, User};
use rustix::process::{Pid, test_kill_process};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{Winsize, tcsetwinsize};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;

use super::spawn::{self, Attached};
use super::{App, Freezer};

const SHELLS: [&str; 2] = ["/bin/bash", "/bin/sh"];
/// For the last output of a shell whose background jobs still hold its terminal.
const LAST_WORDS: Duration = Duration::from_millis(200);

/// The terminals that are open, by name.
#[derive(Default)]
pub(crate) struct Shells(RefCell<HashMap<String, Weak<OwnedFd>>>);

/// Dropping it hangs the terminal up.
pub(crate) struct Shell {
    pid: Pid,
    terminal: Rc<OwnedFd>,
}

impl Shells {
    pub(crate) fn open(&self, name: &str, app: &App, freezer: &Freezer) -> Result<Shell> {
        let program = SHELLS
            .into_iter()
            .find(|it| Path::new(it).exists())
            .context("the image has no shell")?;
        let terminal = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
        pty::unlockpt(&terminal)?;
        set_size(&terminal, 80, 24)?;
        let inner_name = pty::ptsname(&terminal, [])?.into_string()?;
        let inner =
            File::options().read(true).write(true).custom_flags(libc::O_NOCTTY).open(inner_name)?;

        let mut process = app.process.clone();
        process.argv = vec![program.into()];
        process.user = User { uid: 0, gid: 0, groups: vec![0], home: "/root".into() };
        process.env.insert("TERM".into(), "xterm-256color".into());
        let pid = spawn::spawn(process, app.role, Attached::Terminal(inner.into()), freezer)?;

        let (terminal, mut open) = (Rc::new(terminal), self.0.borrow_mut());
        open.retain(|_, terminal| terminal.strong_count() > 0);
        open.insert(name.into(), Rc::downgrade(&terminal));
        Ok(Shell { pid, terminal })
    }

    pub(crate) fn resize(&self, Resize { shell, columns, rows }: Resize) -> Result<()> {
        let terminal = self.0.borrow().get(&shell).and_then(Weak::upgrade);
        set_size(&*terminal.context("the shell has exited")?, columns, rows)
    }
}

impl Shell {
    /// Returns when the shell exits, or the host leaves.
    pub(crate) async fn relay(self, stream: Stream, app: &App) -> Result<()> {
        rustix::io::ioctl_fionbio(&self.terminal, true)?;
        let mut screen = pipe::Receiver::from_owned_fd_unchecked(self.terminal.try_clone()?)?;
        let mut keyboard = pipe::Sender::from_owned_fd_unchecked(self.terminal.try_clone()?)?;
        let (mut from_host, mut to_host) = tokio::io::split(stream);
        let exited = async {
            while test_kill_process(self.pid).is_ok() {
                app.stirred.notified().await;
            }
            tokio::time::sleep(LAST_WORDS).await;
        };
        tokio::select! {
            _ = tokio::io::copy(&mut from_host, &mut keyboard) => {}
            // A terminal that nobody holds any more reads as an error.
            _ = tokio::io::copy(&mut screen, &mut to_host) => {}
            () = exited => {}
        }
        Ok(to_host.shutdown().await?)
    }
}

fn set_size(terminal: &OwnedFd, ws_col: u16, ws_row: u16) -> Result<()> {
    Ok(tcsetwinsize(terminal, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 })?)
}
