//! How much one build may unpack, and how long it may take.

use std::io::{self, Read};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio_util::sync::CancellationToken;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub time: Duration,
    /// These two count all layers that the build makes or pulls, and none that it finds cached.
    pub bytes: u64,
    pub files: u64,
}

impl Limits {
    const NONE: Self = Self { time: Duration::MAX, bytes: u64::MAX, files: u64::MAX };

    pub(crate) fn admit(&self, files: u64, bytes: u64) -> Result<()> {
        ensure!(files <= self.files, "a build may unpack {} files at most", self.files);
        ensure!(bytes <= self.bytes, "a build may unpack {} MiB at most", self.bytes >> 20);
        Ok(())
    }
}

/// What is left of one build's limits.
#[derive(Debug)]
pub struct Allowance {
    pub(crate) limits: Limits,
    started: Instant,
    pub stop: CancellationToken,
    bytes: AtomicU64,
    files: AtomicU64,
}

impl Allowance {
    pub fn new(limits: Limits, stop: CancellationToken) -> Self {
        Self { limits, started: Instant::now(), stop, bytes: 0.into(), files: 0.into() }
    }

    pub(crate) fn unlimited() -> Self {
        Self::new(Limits::NONE, CancellationToken::new())
    }

    pub fn time_left(&self) -> Duration {
        self.limits.time.saturating_sub(self.started.elapsed())
    }

    /// Fails from the moment when any limit is passed.
    pub fn check(&self) -> Result<()> {
        ensure!(!self.stop.is_cancelled(), "the build was stopped");
        let longest = humantime::format_duration(self.limits.time);
        ensure!(!self.time_left().is_zero(), "a build may take {longest} at most");
        self.limits.admit(self.files.load(Relaxed), self.bytes.load(Relaxed))
    }

    /// Counts a file before it is written, so that a huge one is refused at once.
    pub(crate) fn spend_on_file(&self, bytes: u64) -> Result<()> {
        self.limits.admit(0, bytes)?;
        self.files.fetch_add(1, Relaxed);
        self.bytes.fetch_add(bytes, Relaxed);
        self.check()
    }

    /// A reader that fails when [`Self::check`] does.
    pub(crate) fn watch(&self, reader: impl Read) -> impl Read {
        Watched { reader, allowance: self }
    }
}

struct Watched<'a, R> {
    reader: R,
    allowance: &'a Allowance,
}

impl<R: Read> Read for Watched<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.allowance.check().map_err(io::Error::other)?;
        self.reader.read(buffer)
    }
}
