//! Root shells on terminals of their own, beside the app and with its environment.

use std::cell::RefCell;
use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::rc::{Rc, Weak};
use std::time::Duration;

use anyhow::{Context, Result};
use hearth_protocol::guest::{Resize, Stream, User};
use hearth_protocol::inside::TerminalSize;
use rustix::process::{Pid, test_kill_process};
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;

use super::{App, Attached, Freezer, terminal};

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
        let (terminal, inner) = terminal::open(TerminalSize { columns: 80, rows: 24 })?;

        let mut process = app.process.clone();
        process.argv = vec![program.into()];
        process.user = User { uid: 0, gid: 0, groups: vec![0], home: "/root".into() };
        process.env.insert(terminal::TERM.0.into(), terminal::TERM.1.into());
        let pid = app.spawn_beside(process, Attached::Terminal(inner), freezer)?;

        let (terminal, mut open) = (Rc::new(terminal), self.0.borrow_mut());
        open.retain(|_, terminal| terminal.strong_count() > 0);
        open.insert(name.into(), Rc::downgrade(&terminal));
        Ok(Shell { pid, terminal })
    }

    pub(crate) fn resize(&self, Resize { shell, columns, rows }: Resize) -> Result<()> {
        let terminal = self.0.borrow().get(&shell).and_then(Weak::upgrade);
        terminal::resize(
            &*terminal.context("the shell has exited")?,
            TerminalSize { columns, rows },
        )
    }
}

impl Shell {
    /// Returns when the shell exits, or the host leaves.
    pub(crate) async fn relay(self, stream: Stream, app: &App) -> Result<()> {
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
