//! `hearth link`

use anyhow::Result;
use hearth_client::Client;
use hearth_protocol::MicrovmRef;
use hearth_protocol::api::CreateLink;

use crate::terminal::{self, Format};

#[derive(clap::Args)]
pub(crate) struct Args {
    id: MicrovmRef,
    /// The page to open [default: /]
    path: Option<String>,
    /// The app's port [default: 8080]
    #[arg(long, short)]
    port: Option<u16>,
    /// How long it works, 60 at most [default: 15]
    #[arg(long)]
    minutes: Option<u32>,
    #[command(flatten)]
    format: Format,
}

pub(crate) async fn run(
    client: &Client,
    Args { id, path, port, minutes, format }: Args,
) -> Result<()> {
    let link = client.link(id, &CreateLink { expiration_in_minutes: minutes, port, path }).await?;
    if format.json { terminal::print_json(&link) } else { Ok(terminal::print(link.url.expose())?) }
}
