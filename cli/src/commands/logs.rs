//! `hearth logs`

use std::io::{self, IsTerminal};

use anyhow::{Context, Result};
use hearth_client::Client;
use hearth_protocol::{ImageName, ImageVersion, MicrovmId};

use crate::terminal::{self, Format};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[arg(required_unless_present = "image")]
    id: Option<MicrovmId>,
    /// Print the log of this image's build instead
    #[arg(long, conflicts_with = "id", value_name = "NAME")]
    image: Option<ImageName>,
    /// Of this version [default: the newest]
    #[arg(long, requires = "image", value_name = "VERSION")]
    image_version: Option<ImageVersion>,
    /// Go on until the microVM or the build ends
    #[arg(long, short)]
    follow: bool,
    /// Begin each line with its time
    #[arg(long, short)]
    timestamps: bool,
    #[command(flatten)]
    format: Format,
}

pub(crate) async fn run(client: &Client, args: Args) -> Result<()> {
    let mut log = match (&args.image, args.image_version) {
        (Some(image), Some(version)) => client.build_log(image, version),
        (Some(image), None) => {
            let newest = client
                .versions(image)
                .await?
                .into_iter()
                .next()
                .context("the image has no version")?;
            client.build_log(image, newest.image_version)
        }
        (None, _) => client.microvm_log(args.id.context("name a microVM or an image")?),
    };
    let is_terminal = io::stdout().is_terminal();
    while let Some(lines) = log.next(args.follow).await? {
        for line in lines {
            let time = if args.timestamps { line.at.rfc_3339() + " " } else { String::new() };
            terminal::print(match (args.format.json, is_terminal) {
                (true, _) => serde_json::to_string(&line)?,
                (false, true) => time + &terminal::inert(&line.text),
                (false, false) => time + &line.text,
            })?;
        }
    }
    Ok(())
}
