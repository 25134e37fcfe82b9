//! `hearth token`

use anyhow::Result;
use hearth_client::Client;
use hearth_protocol::MicrovmId;
use hearth_protocol::api::{CreateAuthToken, Empty, PortSpecification};

use crate::terminal::{self, Format};

#[derive(clap::Args)]
pub(crate) struct Args {
    id: MicrovmId,
    /// The ports that it opens: numbers, ranges such as 3000-3010, or all
    #[arg(long, short, default_value = "8080", value_delimiter = ',', value_parser = ports)]
    port: Vec<PortSpecification>,
    /// Open the shell instead
    #[arg(long, conflicts_with = "port")]
    shell: bool,
    /// How long it lasts, 60 at most
    #[arg(long, default_value_t = 60)]
    minutes: u32,
    #[command(flatten)]
    format: Format,
}

pub(crate) async fn run(client: &Client, args: Args) -> Result<()> {
    let request = CreateAuthToken { expiration_in_minutes: args.minutes, allowed_ports: args.port };
    let token = match args.shell {
        true => client.shell_token(args.id, args.minutes).await?,
        false => client.auth_token(args.id, &request).await?,
    };
    if args.format.json {
        return terminal::print_json(&token);
    }
    Ok(token.auth_token.values().try_for_each(|value| terminal::print(value.expose()))?)
}

fn ports(text: &str) -> Result<PortSpecification> {
    Ok(match text.split_once('-') {
        Some((first, last)) => {
            PortSpecification::Range { start_port: first.parse()?, end_port: last.parse()? }
        }
        None if text == "all" => PortSpecification::AllPorts(Empty {}),
        None => PortSpecification::Port(text.parse()?),
    })
}
