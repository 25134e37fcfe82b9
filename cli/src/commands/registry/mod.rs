//! `hearth registry`

mod docker;

use std::io::IsTerminal;

use anyhow::{Result, ensure};
use hearth_client::Client;
use hearth_protocol::api::{Login, registry_name};

use crate::terminal::{self, Format};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Give the account's builds a login. By default it is the one that `docker login` saved
    Login {
        /// As in an image's name, such as ghcr.io or docker.io
        registry: String,
        /// Log in as this user, with the password that is piped to standard input
        #[arg(long, short)]
        username: Option<String>,
        /// Accepted for `docker login`'s sake: with --username it always is
        #[arg(long, hide = true, requires = "username")]
        password_stdin: bool,
    },
    /// Remove a login
    Logout { registry: String },
    /// List the logins, without their passwords
    Ls(Format),
}

pub(crate) async fn run(client: &Client, command: Command) -> Result<()> {
    match command {
        Command::Login { registry, username, .. } => {
            let login = username.map_or_else(|| docker::login(&registry_name(&registry)), piped)?;
            let saved = client.log_in(&registry, &login).await?;
            eprintln!(
                "Builds will pull from {} as {}",
                saved.registry,
                terminal::inert(&saved.username)
            );
            Ok(())
        }
        Command::Logout { registry } => Ok(client.log_out(&registry).await?),
        Command::Ls(Format { json: true }) => terminal::print_json(&client.logins().await?),
        Command::Ls(_) => {
            let rows = client.logins().await?.into_iter().map(|it| [it.registry, it.username]);
            terminal::print_table(["REGISTRY", "USER"], rows)
        }
    }
}

fn piped(username: String) -> Result<Login> {
    ensure!(!std::io::stdin().is_terminal(), "pipe the password in, so that it is not shown");
    let password = std::io::read_to_string(std::io::stdin())?;
    Ok(Login { username, password: password.trim_end_matches(['\r', '\n']).to_owned().into() })
}
