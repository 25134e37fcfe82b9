//! `hearth fork`, `checkpoint`, `rollback` and `commit`.

use std::time::Instant;

use anyhow::Result;
use hearth_client::Client;
use hearth_protocol::api::{Fork, TakeCheckpoint};
use hearth_protocol::{ImageName, MicrovmRef, Timestamp};

use super::assignment;
use super::image::build::see_through;
use crate::terminal::{self, Format};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Copy a microVM's memory and files into new microVMs, and print their IDs
    Fork {
        id: MicrovmRef,
        /// How many, 100 at most [default: 1]
        #[arg(long, short = 'n')]
        count: Option<u32>,
        /// Start them from this checkpoint, and not from the present state
        #[arg(long, value_name = "NAME")]
        checkpoint: Option<String>,
        /// A tag, besides the parent's; may be repeated
        #[arg(long, value_name = "KEY=VALUE", value_parser = assignment)]
        tag: Vec<(String, String)>,
    },
    /// Save a microVM's memory and files under a name, and print that
    Checkpoint(CheckpointArgs),
    /// Put a microVM's memory and files back as they were at a checkpoint
    Rollback {
        id: MicrovmRef,
        /// [default: the newest]
        checkpoint: Option<String>,
    },
    /// Make an image version of a microVM's files, and print its number
    Commit {
        id: MicrovmRef,
        /// It is made if need be [default: the microVM's own]
        image: Option<ImageName>,
    },
}

#[derive(clap::Args)]
pub(crate) struct CheckpointArgs {
    id: MicrovmRef,
    /// [default: one made of the time]
    name: Option<String>,
    /// Let it take the place of one with that name
    #[arg(long, requires = "name")]
    replace: bool,
    /// Delete the checkpoint of that name instead
    #[arg(long, requires = "name", conflicts_with = "replace")]
    delete: bool,
    /// List the checkpoints instead
    #[arg(long, conflicts_with = "name")]
    list: bool,
    #[command(flatten)]
    format: Format,
}

pub(crate) async fn run(client: &Client, command: Command) -> Result<()> {
    match command {
        Command::Fork { id, count, checkpoint, tag } => {
            let children = client
                .fork(id, &Fork { count, checkpoint, tags: Some(tag.into_iter().collect()) })
                .await?;
            // One that fails does not hide the others.
            let mut outcome = Ok(());
            for child in children {
                match client.started(child.id()).await {
                    Ok(()) => terminal::print(child.id())?,
                    Err(error) => outcome = Err(error.into()),
                }
            }
            outcome
        }
        Command::Checkpoint(args) => checkpoint(client, args).await,
        Command::Rollback { id, checkpoint } => {
            Ok(client.roll_back(id, checkpoint).await.map(drop)?)
        }
        Command::Commit { id, image } => {
            let (started, own) = (Instant::now(), client.microvm(&id).await?.summary.image_arn);
            let image = image.map_or_else(|| terminal::last_part(&own).parse(), Ok)?;
            let version = client.commit(id, &image).await?;
            see_through(client, &image, version, started).await?;
            Ok(terminal::print(version)?)
        }
    }
}

async fn checkpoint(client: &Client, args: CheckpointArgs) -> Result<()> {
    if args.list {
        let all = client.details(args.id).await?.checkpoints;
        if args.format.json {
            return terminal::print_json(&all);
        }
        return terminal::print_table(
            ["NAME", "TAKEN"],
            all.into_iter().map(|it| [it.name, it.created_at.rfc_3339()]),
        );
    }
    let name = args
        .name
        .unwrap_or_else(|| format!("at-{}-{}", Timestamp::now().millis(), std::process::id()));
    if args.delete {
        return Ok(client.delete_checkpoint(args.id, &name).await.map(drop)?);
    }
    let wanted = TakeCheckpoint { name, replace: args.replace };
    let mut all = client.checkpoint(args.id, &wanted).await?.checkpoints;
    all.retain(|it| it.name == wanted.name);
    if args.format.json {
        terminal::print_json(&all.first())
    } else {
        Ok(terminal::print(wanted.name)?)
    }
}
