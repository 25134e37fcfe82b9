//! Judges when an app without a `ready` hook has finished starting.

use std::time::{Duration, Instant};
use std::{fs, io};

use super::processes::{self, State};

const LONGEST: Duration = Duration::from_secs(10);
/// No CPU time for this long counts as quiet.
const QUIET: Duration = Duration::from_millis(500);
const PATIENCE_IF_QUIET: Duration = Duration::from_secs(10);
/// An app that is still at work is most likely still starting.
const PATIENCE_IF_BUSY: Duration = Duration::from_secs(60);
/// `TCP_LISTEN`, as `/proc/net/tcp` prints it.
const LISTENING: &str = "0A";

/// Returns how long connections should wait for it to listen, once it runs on from a snapshot.
pub(crate) async fn settle() -> io::Result<Duration> {
    let started = Instant::now();
    let (mut last_busy, mut last_ticks) = (started, 0);
    while !listens() {
        let all = processes::list()?;
        let ticks = all.iter().map(|process| process.cpu_ticks).sum();
        if ticks != last_ticks || all.iter().any(|process| process.state == State::Busy) {
            (last_busy, last_ticks) = (Instant::now(), ticks);
        }
        if last_busy.elapsed() >= QUIET {
            return Ok(PATIENCE_IF_QUIET);
        }
        if started.elapsed() >= LONGEST {
            return Ok(PATIENCE_IF_BUSY);
        }
        // Looking takes CPU from the app, so look less often the longer it needs.
        tokio::time::sleep(Duration::from_millis(5) + started.elapsed() / 20).await;
    }
    Ok(Duration::ZERO)
}

fn listens() -> bool {
    ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().any(|table| {
        let table = fs::read_to_string(table).unwrap_or_default();
        table.lines().any(|socket| socket.split_whitespace().nth(3) == Some(LISTENING))
    })
}
