//! `hearth env`

use anyhow::Result;

use crate::host::data_dir::DataDirArgs;
use crate::{host, terminal};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    data_dir: DataDirArgs,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    host::require_root("env", "read the server's keys")?;
    for (name, value) in args.data_dir.locate()?.client_settings()?.to_variables() {
        terminal::print(format_args!("export {name}={}", shlex::try_quote(&value)?))?;
    }
    Ok(())
}
