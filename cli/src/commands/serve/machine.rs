//! What the two servers that run microVMs have in common: the checks before a start, and the end.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use hearth_vmm_agent::{Agent, Check, EngineKind, Runtime};

use crate::host::EngineArgs;
use crate::host::data_dir::{DataDir, DataDirArgs};

pub(super) const GUEST_INIT: &[u8] = include_bytes!(env!("GUEST_INIT"));
/// For the last states to reach the database. If they do not, the next start reports them again.
const LAST_WORDS: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub(super) struct MachineArgs {
    #[command(flatten)]
    pub(super) data_dir: DataDirArgs,
    #[command(flatten)]
    engine: EngineArgs,
    /// Only say whether it would accept its settings, its data folder and this host
    #[arg(long)]
    pub(super) check: bool,
}

pub(super) enum Next {
    Stop,
    Reload,
}

impl MachineArgs {
    /// It makes nothing. `more` are checks beyond the engine's.
    pub(super) fn inspect(&self, more: &[Check]) -> Result<(DataDir, Runtime, EngineKind)> {
        let (data_dir, runtime) = (self.data_dir.locate()?, self.engine.runtime()?);
        let engine = self.choose_engine(&data_dir)?;
        let vital =
            runtime.checks(engine).into_iter().chain(more.to_vec()).filter(|check| check.is_vital);
        let problems: Vec<_> = vital.filter_map(|check| check.problem).collect();
        ensure!(
            problems.is_empty(),
            "this host cannot run {engine} yet:\n  {}",
            problems.join("\n  ")
        );
        Ok((data_dir, runtime, engine))
    }

    /// A data folder keeps its first engine, so that isolation never weakens unnoticed.
    fn choose_engine(&self, data_dir: &DataDir) -> Result<EngineKind> {
        match (data_dir.marker()?.map(|it| it.engine), self.engine.named()) {
            (Some(stored), Some(named)) if stored != named => bail!(
                "{} holds snapshots for {stored}; use --engine {stored}, or another --data-dir for {named}",
                data_dir.path().display()
            ),
            (stored, _) => Ok(stored.unwrap_or_else(|| self.engine.engine())),
        }
    }
}

/// After a failure too, since the agent may be running microVMs by then. Returns whether to reload.
pub(super) async fn wind_down(agent: &Agent, next: Result<Next>) -> Result<bool> {
    let ended = if matches!(next, Ok(Next::Stop)) {
        tracing::info!("stopping; running microVMs are suspended until the next start");
        agent.stop().await
    } else {
        tracing::info!("leaving; running microVMs run on");
        agent.leave().await
    };
    let _ = tokio::time::timeout(LAST_WORDS, agent.heard()).await;
    match next? {
        Next::Stop => ended.map(|()| false),
        Next::Reload => Ok(true),
    }
}
