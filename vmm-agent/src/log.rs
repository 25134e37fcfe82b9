//! Carries the output of a microVM or a build to the control plane.
//!
//! One batch at a time is on its way, so a guest that floods fills only its own buffer.

use std::sync::Arc;
use std::time::Duration;

use hearth_protocol::Timestamp;
use hearth_protocol::guest::{Output, ReadOutput};
use hearth_protocol::host::{Event, LogTarget, Sequence};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::agent::Services;
use crate::guest::{CallError, Channel, HEAD_START};
use crate::journal::Journal;

/// Between reads, at least.
const PAUSE: Duration = Duration::from_millis(50);
/// For the rest of the output of a guest that is about to be frozen or ended.
const LAST_READ_PATIENCE: Duration = Duration::from_secs(5);
/// More than an honest guest holds unread.
const MOST_LAST_BYTES: usize = 8 << 20;
/// Lines are stored one by one, so their number is what a batch costs.
const MOST_LINES: usize = 2000;

#[derive(Default)]
struct Position {
    offset: u64,
    last_batch: Sequence,
}

/// Without a target, it drops all that it is given.
#[derive(Clone)]
pub(crate) struct Log {
    journal: Arc<Journal>,
    target: Option<LogTarget>,
    bytes_per_second: f64,
}

impl Log {
    pub(crate) fn new(services: &Services, target: Option<LogTarget>) -> Self {
        let bytes_per_second = f64::from(services.guests.log_kib_per_second.get()) * 1024.0;
        Self { journal: Arc::clone(&services.journal), target, bytes_per_second }
    }

    pub(crate) fn say(&self, text: &str) {
        self.record(text.lines());
    }

    /// Reads the main process's output until it is told to finish, or dropped.
    pub(crate) fn follow(&self, channel: &Channel) -> Follower {
        let (log, channel, finish) = (self.clone(), channel.clone(), CancellationToken::new());
        let finishing = finish.clone();
        let follow = async move {
            let mut from = Position::default();
            let meanwhile = async {
                sleep(HEAD_START).await;
                loop {
                    let bytes = log.read(&channel, &mut from, true).await?;
                    sleep(PAUSE.max(Duration::from_secs_f64(bytes as f64 / log.bytes_per_second)))
                        .await;
                }
            };
            let failed: Option<Result<(), CallError>> =
                finishing.run_until_cancelled(meanwhile).await;
            failed.transpose()?;
            // The last, empty read tells the guest that it may forget the rest.
            let mut left = MOST_LAST_BYTES;
            while let bytes @ 1.. = log.read(&channel, &mut from, false).await? {
                let Some(rest) = left.checked_sub(bytes) else { break };
                left = rest;
            }
            Ok(())
        };
        Follower {
            task: self.target.is_some().then(|| AbortOnDropHandle::new(tokio::spawn(follow))),
            finish,
        }
    }

    /// Returns how many bytes there were.
    async fn read(
        &self,
        channel: &Channel,
        from: &mut Position,
        wait: bool,
    ) -> Result<usize, CallError> {
        let Output { text, next, dropped } =
            channel.call(ReadOutput { from: from.offset, wait }).await?;
        if !text.is_empty() {
            // Not after each batch, where it would hold up the suspend or the fork that wants it.
            self.journal.heard(from.last_batch).await;
        }
        from.offset = next;
        if dropped > 0 {
            self.say(&format!(
                "[hearth: {dropped} bytes of output came too fast, and were dropped]"
            ));
        }
        if !text.is_empty() {
            self.record(text.lines());
            from.last_batch = self.journal.last();
        }
        Ok(text.len())
    }

    fn record<'a>(&self, lines: impl Iterator<Item = &'a str>) {
        let Some(target) = &self.target else { return };
        let mut lines = lines.filter(|line| !line.is_empty());
        let mut kept: Vec<_> = lines.by_ref().take(MOST_LINES).map(String::from).collect();
        // The rest of a flood goes as one entry of many lines.
        kept.extend(Some(lines.collect::<Vec<_>>().join("\n")).filter(|rest| !rest.is_empty()));
        self.journal.record(Event::Output {
            target: target.clone(),
            lines: kept,
            at: Timestamp::now(),
        });
    }
}

pub(crate) struct Follower {
    task: Option<AbortOnDropHandle<Result<(), CallError>>>,
    finish: CancellationToken,
}

impl Follower {
    /// Returns when what has been written so far is in the log, or cannot be had.
    pub(crate) async fn finish(self) {
        self.finish.cancel();
        if let Some(task) = self.task {
            let _ = timeout(LAST_READ_PATIENCE, task).await;
        }
    }
}
