//! The options that `hearth image build` shares with `docker build`.

use std::collections::HashMap;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use hearth_protocol::SecretBytes;
use hearth_protocol::api::BuildOptions;

#[derive(clap::Args)]
#[command(next_help_heading = "As with docker build")]
pub(crate) struct Options {
    /// The Dockerfile, which must be inside SOURCE
    #[arg(long, short, value_name = "PATH")]
    file: Option<PathBuf>,
    /// The stage to build [default: the last]
    #[arg(long, value_name = "STAGE")]
    target: Option<String>,
    /// A value for an ARG. A name alone takes it from the environment
    #[arg(long, value_name = "NAME[=VALUE]")]
    build_arg: Vec<String>,
    /// A secret for RUN --mount=type=secret: id=ID,src=FILE or id=ID,env=VARIABLE
    #[arg(long, value_name = "FIELDS")]
    secret: Vec<String>,
    /// Do every step again, with empty cache mounts
    #[arg(long)]
    no_cache: bool,
}

impl Options {
    pub(super) fn read(self, source: &Path) -> Result<BuildOptions> {
        let argument = |text: String| match text.split_once('=') {
            Some((name, value)) => Some((name.into(), value.into())),
            None => std::env::var(&text).ok().map(|value| (text, value)),
        };
        let secrets = self.secret.iter().map(|fields| secret(fields).context("reading --secret"));
        Ok(BuildOptions {
            dockerfile: self.file.map(|file| inside(source, &file)).transpose()?,
            target: self.target,
            arguments: self.build_arg.into_iter().filter_map(argument).collect(),
            secrets: secrets.collect::<Result<_>>()?,
            no_cache: self.no_cache,
            ..BuildOptions::default()
        })
    }
}

/// With a folder, the file is named from the working folder, as Docker has it. With an archive it
/// is named from that's root.
fn inside(source: &Path, file: &Path) -> Result<String> {
    if !source.is_dir() {
        return Ok(file.to_string_lossy().into());
    }
    let (source, file) = (fs_err::canonicalize(source)?, fs_err::canonicalize(file)?);
    let outside = || format!("{} is not inside {}", file.display(), source.display());
    Ok(file.strip_prefix(&source).ok().with_context(outside)?.to_string_lossy().into())
}

fn secret(text: &str) -> Result<(String, SecretBytes)> {
    let mut fields = HashMap::new();
    for field in text.split(',') {
        match field.split_once('=') {
            Some((name @ ("id" | "src" | "env" | "type"), value)) => fields.insert(name, value),
            Some(("source", value)) => fields.insert("src", value),
            _ => bail!("its fields are id, and src or env"),
        };
    }
    let id = *fields.get("id").context("it needs an id")?;
    let variable = |name: &str| {
        std::env::var_os(name)
            .map(OsStringExt::into_vec)
            .with_context(|| format!("{name} is not set"))
    };
    let bytes = match (fields.get("env"), fields.get("src"), fields.get("type")) {
        (Some(name), ..) | (_, Some(name), Some(&"env")) => variable(name)?,
        (None, Some(file), _) => fs_err::read(file)?,
        (None, None, _) => variable(id).or_else(|_| fs_err::read(id))?,
    };
    Ok((id.into(), bytes.into()))
}
