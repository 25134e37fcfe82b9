//! A VMM's own output. Its end explains a failure, and its closing tells that the VMM is gone.
//!
//! It is a FIFO that the VMM holds open both ways, so the VMM outlives its reader, and the next
//! server can read on.

use std::fs::File;
use std::io;
use std::path::Path;
use std::time::Duration;

use rustix::fs::{CWD, Mode};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::sync::watch;

const TAIL_BYTES: usize = 2048;
/// A pause after each read, so that a guest that floods its console costs the host next to nothing.
const THROTTLE: Duration = Duration::from_millis(2);

#[derive(Default)]
pub(crate) struct Console(watch::Sender<Transcript>);

#[derive(Default)]
struct Transcript {
    tail: Vec<u8>,
    is_closed: bool,
}

impl Console {
    /// The console closes when this end and all its copies have.
    pub(super) fn create(&self, fifo: &Path) -> io::Result<File> {
        rustix::fs::mkfifoat(CWD, fifo, Mode::from(0o600))?;
        self.follow(fifo)
    }

    /// Likewise. A reader is told of the last writer's leaving only if it has seen a writer, so one
    /// is opened even where the caller has no use for it.
    pub(super) fn follow(&self, fifo: &Path) -> io::Result<File> {
        let writer = File::options().read(true).write(true).open(fifo)?;
        let mut reader = pipe::OpenOptions::new().open_receiver(fifo)?;
        let transcript = self.0.clone();
        tokio::spawn(async move {
            let mut chunk = vec![0; TAIL_BYTES];
            while let Ok(length @ 1..) = reader.read(&mut chunk).await {
                transcript.send_modify(|Transcript { tail, .. }| {
                    tail.extend(&chunk[..length]);
                    tail.drain(..tail.len().saturating_sub(TAIL_BYTES));
                });
                tokio::time::sleep(THROTTLE).await;
            }
            transcript.send_modify(|transcript| transcript.is_closed = true);
        });
        Ok(writer)
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.0.borrow().is_closed
    }

    /// Returns when the VMM has ended, with an error that quotes its last words.
    pub(crate) async fn closed(&self) -> anyhow::Error {
        let _ = self.0.subscribe().wait_for(|transcript| transcript.is_closed).await;
        anyhow::anyhow!("the VMM has ended. {}", self.last_words())
    }

    /// Quoted and escaped, since the guest can write here.
    pub(crate) fn last_words(&self) -> String {
        format!("Its console ends: {:?}", String::from_utf8_lossy(&self.0.borrow().tail).trim())
    }
}
