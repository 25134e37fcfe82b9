//! `hearth ls`

use anyhow::Result;
use hearth_client::Client;
use hearth_protocol::api::MicrovmState;

use crate::terminal::{self, Format};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Include terminated microVMs
    #[arg(long, short)]
    all: bool,
    #[command(flatten)]
    format: Format,
}

pub(crate) async fn run(client: &Client, args: Args) -> Result<()> {
    let mut microvms = client.microvms().await?;
    microvms.retain(|microvm| args.all || microvm.state != MicrovmState::Terminated);
    if args.format.json {
        return terminal::print_json(&microvms);
    }
    let rows = microvms.iter().map(|microvm| {
        [
            microvm.microvm_id.to_string(),
            microvm.state.to_string(),
            terminal::last_part(&microvm.image_arn).into(),
            microvm.image_version.to_string(),
            microvm.started_at.rfc_3339(),
        ]
    });
    terminal::print_table(["ID", "STATE", "IMAGE", "VERSION", "STARTED"], rows)
}
