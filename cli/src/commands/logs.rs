//! `hearth logs`

use anyhow::{Context, Result};
use hearth_client::{Client, Settings};
use hearth_protocol::{ImageName, ImageVersion, MicrovmRef};

use super::service;
use crate::terminal::{self, Format};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[arg(required_unless_present_any = ["image", "sandbox"])]
    id: Option<MicrovmRef>,
    /// Print the log of this image's build instead
    #[arg(long, conflicts_with = "id", value_name = "NAME")]
    image: Option<ImageName>,
    /// Of this version [default: the newest]
    #[arg(long, requires = "image", value_name = "VERSION")]
    image_version: Option<ImageVersion>,
    /// Go on until the microVM or the build ends; for a sandbox, until interrupted
    #[arg(long, short, visible_alias = "tail", visible_short_alias = 't')]
    follow: bool,
    /// Begin each line with its time
    #[arg(long, conflicts_with = "sandbox")]
    timestamps: bool,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    of_sandbox: service::logs::Args,
}

pub(crate) async fn run(args: Args, extra: service::Extra) -> Result<()> {
    if args.of_sandbox.sandbox.is_some() {
        return service::logs::run(args.of_sandbox, extra, args.follow).await;
    }
    anyhow::ensure!(
        extra.is_empty(),
        "--{} is no option of this command",
        extra.keys().next().map_or("", |it| it)
    );
    let client = Client::new(Settings::from_env()?)?;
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
    while let Some(lines) = log.next(args.follow).await? {
        for line in lines {
            let time = if args.timestamps { line.at.rfc_3339() + " " } else { String::new() };
            match args.format.json {
                true => terminal::print(serde_json::to_string(&line)?)?,
                false => terminal::print_output(&(time + &line.text))?,
            }
        }
    }
    Ok(())
}
