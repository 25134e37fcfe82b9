//! A VMM's own output. Its end explains a failure, and its closing tells that the VMM is gone.

use std::io::{self, PipeWriter};
use std::time::Duration;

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
    pub(super) fn connect(&self) -> io::Result<PipeWriter> {
        let (reader, writer) = io::pipe()?;
        let mut reader = pipe::Receiver::from_owned_fd(reader.into())?;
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
