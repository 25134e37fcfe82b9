//! `hearth logs --sandbox`

use std::time::Duration;

use anyhow::Result;
use hearth_protocol::Timestamp;
use hearth_serverless::{GroupReader, start_time};

use super::{Common, Extra, Place};
use crate::terminal;

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "For a serverless.yml")]
pub(crate) struct Args {
    /// Print all that this sandbox's builds and microVMs have printed
    #[arg(long, value_name = "NAME", conflicts_with_all = ["id", "image", "json"])]
    pub(crate) sandbox: Option<String>,
    /// Since 30m, 2h, 1d or the like ago, or since a date in UTC
    #[arg(long = "startTime", alias = "start-time", default_value = "10m", value_name = "TIME", value_parser = start_time, requires = "sandbox")]
    start_time: Timestamp,
    /// Only the lines that match this pattern of CloudWatch's
    #[arg(long, value_name = "PATTERN", allow_hyphen_values = true, requires = "sandbox")]
    filter: Option<String>,
    /// How often --tail looks for more
    #[arg(long, short, default_value_t = 250, value_name = "MILLISECONDS", requires = "sandbox")]
    interval: u64,
    #[command(flatten)]
    place: Place,
    #[command(flatten)]
    common: Common,
}

pub(crate) async fn run(args: Args, extra: Extra, follow: bool) -> Result<()> {
    let name = args.sandbox.unwrap_or_default();
    let (client, sandbox) = args.place.find(&args.common.read(extra, Some(&name))?, &name).await?;
    let mut reader =
        GroupReader::new(&client, &sandbox, args.start_time, args.filter.unwrap_or_default())?;
    loop {
        reader.read().await?.iter().try_for_each(|line| terminal::print_output(line))?;
        if !follow {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_millis(args.interval)).await;
    }
}
