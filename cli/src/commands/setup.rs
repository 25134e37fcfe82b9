//! `hearth setup`

use anyhow::Result;
use hearth_images::Base;
use strum::VariantArray;

use crate::host::{self, EngineArgs};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    engine: EngineArgs,
    /// Install only these built-in bases, of debian, python and node
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    bases: Option<Vec<Base>>,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    host::require_root("setup", "install the runtime files")?;
    let (engine, bases) = (args.engine.engine(), args.bases.as_deref().unwrap_or(Base::VARIANTS));
    args.engine.runtime()?.install(engine, bases, |what| eprintln!("Installing {what}"))?;
    eprintln!("The runtime files for {engine} are in place.");
    Ok(())
}
