//! The main process and its descendants: their output, their reaping and their end.

mod freezer;
mod processes;
mod settle;
mod spawn;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use anyhow::{Context, Result};
use hearth_protocol::guest::{ExitCode, Process};
use rustix::process::{Pid, WaitOptions};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;
use tokio::task::spawn_local;

pub(crate) use self::freezer::Freezer;
pub(crate) use self::settle::settle;

/// How much of the end of the output is kept.
const TAIL_BYTES: usize = 4096;

pub(crate) struct App {
    exit: watch::Receiver<Option<ExitCode>>,
    tail: Rc<RefCell<VecDeque<u8>>>,
}

impl App {
    pub(crate) fn start(process: Process, freezer: &Freezer) -> Result<Self> {
        let children = signal(SignalKind::child())?;
        let (reader, writer) = std::io::pipe()?;
        let main = spawn::spawn(process, writer, freezer)?;

        let tail = Rc::default();
        let output = pipe::Receiver::from_owned_fd(reader.into())?;
        let drained = spawn_local(keep_tail(output, Rc::clone(&tail)));
        let (report, exit) = watch::channel(None);
        spawn_local(async move {
            let code = reap(main, children).await;
            let _ = drained.await;
            report.send_replace(Some(code));
        });
        Ok(Self { exit, tail })
    }

    /// Returns when every process is gone and its output has been read.
    pub(crate) async fn wait(&self) -> Result<ExitCode> {
        self.exit.clone().wait_for(Option::is_some).await?.context("the exit code is missing")
    }

    pub(crate) fn tail(&self) -> String {
        String::from_utf8_lossy(self.tail.borrow_mut().make_contiguous()).into_owned()
    }
}

async fn keep_tail(mut output: pipe::Receiver, tail: Rc<RefCell<VecDeque<u8>>>) {
    let mut chunk = vec![0; 16 << 10];
    while let Ok(length @ 1..) = output.read(&mut chunk).await {
        let mut tail = tail.borrow_mut();
        tail.extend(&chunk[..length]);
        let excess = tail.len().saturating_sub(TAIL_BYTES);
        tail.drain(..excess);
    }
}

/// Reaps children, orphans included, until none is left. The end of `main` ends the others.
async fn reap(main: Pid, mut children: Signal) -> ExitCode {
    let mut code = None;
    while let Ok(ended) = rustix::process::wait(WaitOptions::NOHANG) {
        match ended {
            Some((pid, status)) if pid == main => {
                code = status.exit_status().or(status.terminating_signal().map(|it| 128 + it));
            }
            Some(_) => {}
            None => {
                if code.is_some() {
                    processes::signal_all(libc::SIGKILL);
                }
                children.recv().await;
            }
        }
    }
    code.expect("the main process is a child, so it was reaped")
}
