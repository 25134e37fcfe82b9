//! `hearth token`

use anyhow::Result;
use hearth_client::Client;
use hearth_protocol::MicrovmRef;
use hearth_protocol::api::{CreateAuthToken, CreateScopedToken, Empty, PortSpecification};
use hearth_protocol::inside::Operation;
use hearth_protocol::token::DEFAULT_PORT;

use crate::terminal::{self, Format};

#[derive(clap::Args)]
pub(crate) struct Args {
    id: MicrovmRef,
    /// The ports that it opens: numbers, ranges such as 3000-3010, or all [default: 8080, or all
    /// for tunnels]
    #[arg(long, short, value_delimiter = ',', value_parser = ports)]
    port: Option<Vec<PortSpecification>>,
    /// Open the shell instead
    #[arg(long, conflicts_with_all = ["port", "allow"])]
    shell: bool,
    /// Open these operations instead
    #[arg(long, value_delimiter = ',', value_name = "OPERATIONS", value_parser = super::choice::<Operation>())]
    allow: Vec<Operation>,
    /// How long it lasts, 60 at most
    #[arg(long, default_value_t = 60)]
    minutes: u32,
    #[command(flatten)]
    format: Format,
}

pub(crate) async fn run(client: &Client, args: Args) -> Result<()> {
    let Args { id, port, shell, allow, minutes: expiration_in_minutes, format } = args;
    if !allow.is_empty() {
        let request =
            CreateScopedToken { expiration_in_minutes, operations: allow, allowed_ports: port };
        let scoped = client.scoped_token(id, &request).await?;
        return if format.json {
            terminal::print_json(&scoped)
        } else {
            Ok(terminal::print(scoped.token.expose())?)
        };
    }
    let allowed_ports = port.unwrap_or(vec![PortSpecification::Port(DEFAULT_PORT)]);
    let token = match shell {
        true => client.shell_token(id, expiration_in_minutes).await?,
        false => {
            client.auth_token(id, &CreateAuthToken { expiration_in_minutes, allowed_ports }).await?
        }
    };
    if format.json {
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
