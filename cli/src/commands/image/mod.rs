//! `hearth image`

pub(super) mod build;
mod options;
mod source;

use anyhow::Result;
use hearth_client::Client;
use hearth_protocol::api::Version;
use hearth_protocol::{ImageName, ImageVersion};
use serde_json::json;

use crate::terminal::{self, Format};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Build an image, or its next version, and snapshot the started app
    Build(Box<build::Args>),
    /// Stop the build that is under way
    Cancel { name: ImageName },
    /// List images
    Ls(Format),
    /// Describe an image and its versions
    Show {
        name: ImageName,
        #[command(flatten)]
        format: Format,
    },
    /// Delete images that have no live microVM
    Rm {
        #[arg(required = true, value_name = "NAME")]
        names: Vec<ImageName>,
        /// Delete only this version
        #[arg(long, value_name = "VERSION")]
        image_version: Option<ImageVersion>,
    },
}

pub(crate) async fn run(client: &Client, command: Command) -> Result<()> {
    match command {
        Command::Build(args) => build::run(client, *args).await,
        Command::Cancel { name } => Ok(client.cancel_builds(&name).await?),
        Command::Ls(format) => list(client, format).await,
        Command::Show { name, format } => show(client, &name, format).await,
        Command::Rm { names, image_version } => {
            for name in names {
                client.delete_image(&name, image_version).await?;
            }
            Ok(())
        }
    }
}

async fn list(client: &Client, format: Format) -> Result<()> {
    let images = client.images().await?;
    if format.json {
        return terminal::print_json(&images);
    }
    let rows = images.iter().map(|image| {
        let active = image.latest_active_image_version.map_or("none".into(), |it| it.to_string());
        [image.name.to_string(), image.state.to_string(), active, image.created_at.rfc_3339()]
    });
    terminal::print_table(["NAME", "STATE", "ACTIVE", "CREATED"], rows)
}

async fn show(client: &Client, name: &ImageName, format: Format) -> Result<()> {
    let (image, versions) = tokio::try_join!(client.image(name), client.versions(name))?;
    if format.json {
        return terminal::print_json(&json!({ "image": image, "versions": versions }));
    }
    let tags = image.tags.iter().flatten().map(|(key, value)| format!("{key}={value}"));
    terminal::print_fields([
        ("ARN", Some(image.image_arn.clone())),
        ("State", Some(image.state.to_string())),
        ("Tags", tags.reduce(|all, tag| format!("{all}, {tag}"))),
    ])?;
    terminal::print("")?;
    terminal::print_table(
        ["VERSION", "STATE", "STATUS", "MEMORY", "CREATED", "REASON"],
        versions.iter().map(version_row),
    )
}

fn version_row(version: &Version) -> [String; 6] {
    let memory = version
        .spec
        .resources
        .iter()
        .flatten()
        .map(|it| format!("{} MiB", it.minimum_memory_mib))
        .collect();
    let reason = version
        .state_reason
        .as_deref()
        .and_then(|reason| reason.lines().next())
        .unwrap_or_default();
    [
        version.image_version.to_string(),
        version.state.to_string(),
        version.status.to_string(),
        memory,
        version.created_at.rfc_3339(),
        reason.into(),
    ]
}
