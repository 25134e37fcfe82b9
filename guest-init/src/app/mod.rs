//! The main process and its descendants: their output, their reaping and their end.

mod freezer;
mod processes;
mod settle;
mod spawn;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io::{self, PipeReader};

use anyhow::{Context, Result};
use hearth_protocol::guest::{ExitCode, Process};
use rustix::process::{Pid, WaitOptions};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::SetOnce;

pub(crate) use self::freezer::Freezer;
pub(crate) use self::settle::settle;

/// How much of the end of the output is kept.
const TAIL_BYTES: usize = 4096;

pub(crate) struct App {
    main: Pid,
    output: PipeReader,
    tail: RefCell<VecDeque<u8>>,
    main_code: Cell<Option<ExitCode>>,
    /// Set when every process is gone and all output has been read.
    exit: SetOnce<ExitCode>,
}

impl App {
    pub(crate) fn start(process: Process, freezer: &Freezer) -> Result<Self> {
        let (output, writer) = io::pipe()?;
        let main = spawn::spawn(process, writer, freezer)?;
        Ok(Self {
            main,
            output,
            tail: RefCell::default(),
            main_code: Cell::default(),
            exit: SetOnce::new(),
        })
    }

    /// Reads the output and reaps children until the app has ended. It can be dropped at any
    /// point, and taken up again on another runtime.
    pub(crate) async fn tend(&self) -> Result<()> {
        tokio::try_join!(self.keep_tail(), self.reap())?;
        let _ = self.exit.set(self.main_code.get().context("the main process has vanished")?);
        Ok(())
    }

    pub(crate) async fn wait(&self) -> ExitCode {
        *self.exit.wait().await
    }

    pub(crate) fn tail(&self) -> String {
        String::from_utf8_lossy(self.tail.borrow_mut().make_contiguous()).into_owned()
    }

    async fn keep_tail(&self) -> io::Result<()> {
        let mut output = pipe::Receiver::from_owned_fd(self.output.try_clone()?.into())?;
        let mut chunk = Vec::with_capacity(16 << 10);
        while output.read_buf(&mut chunk).await? > 0 {
            let mut tail = self.tail.borrow_mut();
            tail.extend(chunk.drain(..));
            let excess = tail.len().saturating_sub(TAIL_BYTES);
            tail.drain(..excess);
        }
        Ok(())
    }

    /// Reaps children, orphans included, until none is left. The end of `main` ends the others.
    async fn reap(&self) -> io::Result<()> {
        let mut children = signal(SignalKind::child())?;
        while let Ok(ended) = rustix::process::wait(WaitOptions::NOHANG) {
            match ended {
                Some((pid, status)) if pid == self.main && self.main_code.get().is_none() => {
                    self.main_code.set(
                        status.exit_status().or(status.terminating_signal().map(|it| 128 + it)),
                    );
                }
                Some(_) => {}
                None => {
                    if self.main_code.get().is_some() {
                        processes::signal_all(libc::SIGKILL);
                    }
                    children.recv().await;
                }
            }
        }
        Ok(())
    }
}
