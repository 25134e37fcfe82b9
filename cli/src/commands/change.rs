//! `hearth suspend`, `hearth resume` and `hearth terminate`. Each returns when it is done.

use anyhow::Result;
use hearth_client::Client;
use hearth_protocol::MicrovmId;
use hearth_protocol::host::Change;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[arg(required = true, value_name = "ID")]
    ids: Vec<MicrovmId>,
}

pub(crate) async fn run(client: &Client, args: Args, change: Change) -> Result<()> {
    let changes =
        args.ids.into_iter().map(async |id| Ok(client.change_and_wait(id, change).await?));
    // One that fails does not keep the others from their change.
    futures::future::join_all(changes).await.into_iter().collect()
}
