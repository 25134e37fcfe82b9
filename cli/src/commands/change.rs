//! `hearth suspend`, `hearth resume` and `hearth terminate`. Each returns when it is done.

use std::time::Duration;

use anyhow::{Context, Result};
use hearth_client::Client;
use hearth_protocol::MicrovmId;
use hearth_protocol::api::MicrovmState;
use hearth_protocol::host::Change;

/// Longer than a hook and the save or load of a large guest.
const PATIENCE: Duration = Duration::from_secs(180);

#[derive(clap::Args)]
pub(crate) struct Args {
    #[arg(required = true, value_name = "ID")]
    ids: Vec<MicrovmId>,
}

pub(crate) async fn run(client: &Client, args: Args, change: Change) -> Result<()> {
    let state = match change {
        Change::Suspend => MicrovmState::Suspended,
        Change::Resume => MicrovmState::Running,
        Change::Terminate => MicrovmState::Terminated,
    };
    let changes = args.ids.into_iter().map(async |id| {
        client.change(id, change).await?;
        let reached = tokio::time::timeout(PATIENCE, client.wait_for(id, &[state])).await;
        reached
            .ok()
            .with_context(|| format!("{id} did not become {state}; the server's log says why"))??;
        eprintln!("{id} is {state}");
        Ok(())
    });
    // One that fails does not keep the others from their change.
    futures::future::join_all(changes).await.into_iter().collect()
}
