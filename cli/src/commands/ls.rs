//! `hearth ls`

use anyhow::Result;
use hearth_client::Client;
use hearth_protocol::api::MicrovmState;

use crate::terminal;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Include terminated microVMs
    #[arg(long, short)]
    all: bool,
    /// Print a JSON array, with the members of AWS's ListMicrovms
    #[arg(long)]
    json: bool,
}

pub(crate) async fn run(client: &Client, args: Args) -> Result<()> {
    let mut microvms = client.microvms().await?;
    microvms.retain(|microvm| args.all || microvm.state != MicrovmState::Terminated);
    if args.json {
        return Ok(terminal::print(serde_json::to_string_pretty(&microvms)?)?);
    }
    let rows = microvms.iter().map(|microvm| {
        [
            microvm.microvm_id.to_string(),
            microvm.state.to_string(),
            microvm.image_arn.rsplit(':').next().unwrap_or_default().into(),
            microvm.image_version.to_string(),
            humantime::format_rfc3339_seconds(microvm.started_at.into()).to_string(),
        ]
    });
    Ok(terminal::print_table(["ID", "STATE", "IMAGE", "VERSION", "STARTED"], rows)?)
}
