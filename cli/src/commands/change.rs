//! `hearth suspend`, `resume`, `stop` and `terminate`. Each returns when it is done.

use anyhow::Result;
use hearth_client::Client;
use hearth_protocol::MicrovmRef;
use hearth_protocol::host::Change;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[arg(required = true, value_name = "ID")]
    ids: Vec<MicrovmRef>,
}

pub(crate) async fn run(client: &Client, args: Args, change: Change) -> Result<()> {
    each(args, async |id| client.change_and_wait(id, change).await).await
}

pub(crate) async fn stop(client: &Client, args: Args) -> Result<()> {
    each(args, async |id| client.stop(id).await.map(drop)).await
}

/// One that fails does not keep the others from their change.
async fn each(
    args: Args,
    change: impl AsyncFn(MicrovmRef) -> hearth_client::Result<()>,
) -> Result<()> {
    let changes = args.ids.into_iter().map(async |id| Ok(change(id).await?));
    futures::future::join_all(changes).await.into_iter().collect()
}
