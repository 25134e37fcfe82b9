//! Where the operator's commands find the records: in a data folder, or in a cluster's database.

use std::path::PathBuf;

use anyhow::{Context, Result};
use hearth_control_plane::Store;
use serde::{Deserialize, Serialize};

use super::data_dir::{DataDirArgs, ForClients};
use super::{config, trust};

#[derive(clap::Args)]
pub(crate) struct RecordsArgs {
    #[command(flatten)]
    data_dir: DataDirArgs,
    /// In a cluster, in place of --data-dir: a control plane's settings
    #[arg(long, global = true, env = "HEARTH_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
}

/// What a control plane leaves in the database for `hearth env`.
#[derive(Serialize, Deserialize)]
pub(crate) struct Api {
    pub(crate) url: String,
    pub(crate) authority: String,
}

impl Api {
    pub(crate) const NAME: &str = "api";
}

impl RecordsArgs {
    /// They work whether a server runs or not. `why` is what `command` needs root for on a single machine.
    pub(crate) async fn open(&self, command: &str, why: &str) -> Result<(ForClients, Store)> {
        let Some(file) = self.config.as_deref().filter(|_| !self.data_dir.is_given()) else {
            super::require_root(command, why)?;
            return self.data_dir.locate()?.open().await;
        };
        let store = config::read(Some(file))?.cluster.open_store().await?;
        let Api { url, authority } = store
            .agreed(Api::NAME)
            .await?
            .context("no control plane has started on that database yet")?;
        let trust = trust::publish(format!("{url} {authority}").as_ref(), &authority).context(
            "writing the trust bundle; use sudo, or set HEARTH_HOME to a folder of your own",
        )?;
        Ok((ForClients { url, trust, authority }, store))
    }
}
