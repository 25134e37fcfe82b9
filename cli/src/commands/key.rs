//! `hearth key`

use std::time::Duration;

use anyhow::Result;
use hearth_control_plane::FIRST_ACCOUNT;

use super::env::print_variables;
use crate::host::records::RecordsArgs;
use crate::terminal::{self, Format};

/// As long as any token lasts.
const GRACE: Duration = Duration::from_secs(3600);

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    records: RecordsArgs,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Make a key, and print the variables that use it
    Create {
        /// Its name or ID. A new name makes a new account
        #[arg(default_value = FIRST_ACCOUNT)]
        account: String,
    },
    /// List the keys, with their accounts
    Ls(Format),
    /// Remove keys. The account keeps its images and microVMs
    Rm {
        #[arg(required = true, value_name = "KEY_ID")]
        keys: Vec<String>,
    },
    /// Replace the secret behind tokens and browser links
    RotateTokens {
        /// Void those that have been handed out, which would otherwise last their time
        #[arg(long)]
        revoke: bool,
    },
}

pub(crate) async fn run(Args { records, command }: Args) -> Result<()> {
    let (clients, store) = records.open("key", "change the server's keys").await?;
    match command {
        Command::Create { account } => {
            let is_new = store.account(&account).await?.is_none();
            let key = store.create_key(&account).await?;
            if is_new {
                terminal::say(&format!("Made the account {account}, with the ID {}", key.account));
            }
            print_variables(&clients, key)
        }
        Command::Ls(format) if format.json => terminal::print_json(&store.keys().await?),
        Command::Ls(_) => {
            let rows = store.keys().await?.into_iter().map(|it| {
                [it.key_id, it.account, it.account_id.to_string(), it.created_at.rfc_3339()]
            });
            terminal::print_table(["KEY", "ACCOUNT", "ID", "CREATED"], rows)
        }
        Command::Rm { keys } => {
            for key in keys {
                store.remove_key(&key).await?;
            }
            Ok(())
        }
        Command::RotateTokens { revoke } => {
            store.rotate_token_secret(if revoke { Duration::ZERO } else { GRACE }).await
        }
    }
}
