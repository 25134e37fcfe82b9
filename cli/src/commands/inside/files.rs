//! `hearth files`

use anyhow::Result;
use hearth_client::Client;
use hearth_protocol::MicrovmRef;
use hearth_protocol::inside::{Destination, Extent, FileEvent, FileInfo, FileKind, Move};

use crate::terminal::{self, Format};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List a folder
    Ls(Looking),
    /// Describe a file, a folder or a link
    Stat(Looking),
    /// Make a folder, and any that are missing above it
    Mkdir {
        id: MicrovmRef,
        path: String,
        /// Its owner, as USER[:GROUP] [default: the app's]
        #[arg(long, short)]
        user: Option<String>,
    },
    /// Give a file or a folder another path. A file there is replaced
    Mv { id: MicrovmRef, from: String, to: String },
    /// Remove a file or an empty folder
    Rm {
        id: MicrovmRef,
        path: String,
        /// Remove a folder with all that is in it
        #[arg(long, short)]
        recursive: bool,
    },
    /// Print a line for each change to a file, or in a folder
    Watch {
        #[command(flatten)]
        at: Looking,
        /// Watch the folders below it too
        #[arg(long, short)]
        recursive: bool,
    },
}

#[derive(clap::Args)]
pub(crate) struct Looking {
    id: MicrovmRef,
    /// It begins at the app's working folder, unless it is absolute
    #[arg(default_value = ".")]
    path: String,
    #[command(flatten)]
    format: Format,
}

pub(super) async fn run(client: &Client, command: Command) -> Result<()> {
    match command {
        Command::Ls(Looking { id, path, format }) => {
            let entries = client.inside(id).await?.list(&path).await?;
            if format.json { terminal::print_json(&entries) } else { print_entries(entries) }
        }
        Command::Stat(Looking { id, path, format }) => {
            let entry = client.inside(id).await?.stat(&path).await?;
            if format.json { terminal::print_json(&entry) } else { print_entries(vec![entry]) }
        }
        Command::Mkdir { id, path, user } => Ok(client
            .inside(id)
            .await?
            .make_directory(&Destination { path, user, ..Destination::default() })
            .await
            .map(drop)?),
        Command::Mv { id, from, to } => {
            Ok(client.inside(id).await?.rename(&Move { from, to }).await?)
        }
        Command::Rm { id, path, recursive } => {
            Ok(client.inside(id).await?.remove(&Extent { path, recursive }).await?)
        }
        Command::Watch { at: Looking { id, path, format }, recursive } => {
            let mut watching =
                client.inside(id).await?.watch(&Extent { path: path.clone(), recursive }).await?;
            terminal::say(&format!("Watching {path}"));
            loop {
                terminal::print_output(&match watching.next().await? {
                    event if format.json => serde_json::to_string(&event)?,
                    FileEvent::Created { path } => format!("created {}", one_line(&path)),
                    FileEvent::Modified { path } => format!("modified {}", one_line(&path)),
                    FileEvent::Removed { path } => format!("removed {}", one_line(&path)),
                    _ => "missed".into(),
                })?;
            }
        }
    }
}

fn print_entries(entries: Vec<FileInfo>) -> Result<()> {
    let rows = entries.into_iter().map(|it| {
        let name = match it.target {
            Some(target) => format!("{} -> {target}", it.name),
            None if it.kind == FileKind::Directory && it.name != "/" => it.name + "/",
            None => it.name,
        };
        [
            it.mode,
            format!("{}:{}", it.uid, it.gid),
            it.size.to_string(),
            it.modified_at.rfc_3339(),
            one_line(&name),
        ]
    });
    terminal::print_table(["MODE", "OWNER", "SIZE", "MODIFIED", "NAME"], rows)
}

pub(super) fn one_line(text: &str) -> String {
    text.replace('\n', "\\n")
}
