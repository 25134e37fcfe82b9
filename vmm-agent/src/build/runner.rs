//! Runs each `RUN` step in a guest of its own, and takes what it wrote as an archive.

use std::io::BufReader;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use hearth_images::{Layer, LayerStore, RunError, Runner};
use hearth_protocol::guest::{CHANGES_PATH, ExitCode, MAX_FRAME, Process, Role, Start, Wait};
use hearth_protocol::host::Egress;
use tokio::runtime::Handle;
use tokio::time::timeout;
use tokio_util::io::SyncIoBridge;

use super::{HOSTNAME, readiness};
use crate::agent::Services;
use crate::blocking::blocking;
use crate::capacity::Size;
use crate::engine::Machine;
use crate::log::Log;

const LONGEST_STEP: Duration = Duration::from_secs(3600);

pub(super) struct GuestRunner {
    services: Arc<Services>,
    size: Size,
    egress: Egress,
    log: Log,
    runtime: Handle,
}

impl GuestRunner {
    pub(super) fn new(services: Arc<Services>, size: Size, egress: Egress, log: Log) -> Self {
        Self { services, size, egress, log, runtime: Handle::current() }
    }

    /// The inner error is the command's own: its exit code and the end of its output.
    async fn step(
        &self,
        machine: Machine,
        process: Process,
        store: LayerStore,
    ) -> Result<Result<Layer, (ExitCode, String)>> {
        let mut guest = self.services.pool.boot(&machine, &self.egress).await?;
        let channel = guest.thaw(Some(HOSTNAME.into())).await?;
        channel.call(Start { process, role: Role::BuildStep }).await?;
        let follower = self.log.follow(&channel);
        let code = tokio::select! {
            code = channel.call(Wait) => code?,
            error = guest.cell().console().closed() => return Err(error),
        };
        follower.finish().await;
        if code != 0 {
            return Ok(Err((code, readiness::tail(&channel).await)));
        }
        let changes = SyncIoBridge::new(channel.streams.open(CHANGES_PATH).await?);
        let unpack = move || store.unpack(BufReader::with_capacity(MAX_FRAME as usize, changes));
        blocking(unpack).await.context("storing what it wrote").map(Ok)
    }
}

impl Runner for GuestRunner {
    fn engine(&self) -> String {
        self.services.engine.to_string()
    }

    fn say(&self, line: String) {
        self.log.say(&line);
    }

    fn run(
        &self,
        layers: &[Layer],
        process: Process,
        store: &LayerStore,
    ) -> Result<Layer, RunError> {
        let step =
            self.step(Machine { layers: layers.into(), size: self.size }, process, store.clone());
        let outcome = self.runtime.block_on(async {
            let step = self.services.stopping.run_until_cancelled(timeout(LONGEST_STEP, step));
            step.await.context("the server stopped")?.context("it took more than an hour")?
        });
        outcome
            .map_err(RunError::Other)?
            .map_err(|(code, output)| RunError::Exited { code, output })
    }
}
