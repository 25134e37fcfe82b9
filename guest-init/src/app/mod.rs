//! The main process and its descendants: their output, their reaping and their end.

mod censor;
mod freezer;
mod output;
mod processes;
mod settle;
mod shell;
mod spawn;

use std::cell::{Cell, RefCell};
use std::io::{self, PipeReader};
use std::time::Duration;

use anyhow::{Context, Result};
use hearth_protocol::guest::{ExitCode, Output, Process, ReadOutput, Role};
use rustix::process::{Pid, WaitOptions};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{Notify, SetOnce};

pub(crate) use self::censor::Censor;
pub(crate) use self::freezer::Freezer;
use self::output::Backlog;
pub(crate) use self::settle::settle;
pub(crate) use self::shell::Shells;
use self::spawn::Attached;

/// How long new output waits for more, which also keeps it behind the answer that caused it.
const OUTPUT_LINGER: Duration = Duration::from_millis(50);

pub(crate) struct App {
    main: Pid,
    process: Process,
    role: Role,
    output: PipeReader,
    censor: RefCell<Censor>,
    backlog: RefCell<Backlog>,
    /// Told of all new output, and of each child that is reaped.
    stirred: Notify,
    main_code: Cell<Option<ExitCode>>,
    /// Set when every process is gone and all output has been read.
    exit: SetOnce<ExitCode>,
}

impl App {
    pub(crate) fn start(
        process: Process,
        role: Role,
        censor: Censor,
        freezer: &Freezer,
    ) -> Result<Self> {
        let (output, writer) = io::pipe()?;
        Ok(Self {
            main: spawn::spawn(process.clone(), role, Attached::Output(writer.into()), freezer)?,
            process,
            role,
            output,
            censor: RefCell::new(censor),
            backlog: RefCell::default(),
            stirred: Notify::new(),
            main_code: Cell::default(),
            exit: SetOnce::new(),
        })
    }

    /// Reads the output and reaps children until the app has ended. It can be dropped at any
    /// point, and taken up again on another runtime.
    pub(crate) async fn tend(&self) -> Result<()> {
        tokio::try_join!(self.keep_output(), self.reap())?;
        let _ = self.exit.set(self.main_code.get().context("the main process has vanished")?);
        Ok(())
    }

    pub(crate) async fn wait(&self) -> ExitCode {
        *self.exit.wait().await
    }

    pub(crate) fn tail(&self) -> String {
        self.backlog.borrow_mut().tail()
    }

    pub(crate) async fn read_output(&self, ReadOutput { from, wait }: ReadOutput) -> Output {
        self.backlog.borrow_mut().acknowledge(from);
        if wait {
            while self.backlog.borrow().peek(true).text.is_empty() {
                self.stirred.notified().await;
            }
            tokio::time::sleep(OUTPUT_LINGER).await;
        }
        self.backlog.borrow().peek(wait)
    }

    /// What the app printed while its image was built is not this microVM's.
    pub(crate) fn forget_output(&self) {
        self.backlog.borrow_mut().acknowledge(u64::MAX);
    }

    async fn keep_output(&self) -> io::Result<()> {
        let mut output = pipe::Receiver::from_owned_fd(self.output.try_clone()?.into())?;
        let mut chunk = Vec::with_capacity(16 << 10);
        while output.read_buf(&mut chunk).await? > 0 {
            self.backlog.borrow_mut().push(&self.censor.borrow_mut().pass(&chunk));
            self.stirred.notify_waiters();
            chunk.clear();
        }
        self.backlog.borrow_mut().push(&self.censor.take().finish());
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
                Some(_) => self.stirred.notify_waiters(),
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
