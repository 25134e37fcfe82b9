//! The data folder: all that one server stores. Only root can enter it.
//!
//! ```text
//! hearth.json   the format's version and the engine
//! client.json   what `hearth env` prints
//! records.db    the control plane's database
//! blobs/        the bytes of S3 objects
//! agent/        snapshots, layers and the certificate authority
//! ```

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use fs_err as fs;
use hearth_client::Settings;
use hearth_protocol::AccountId;
use hearth_vmm_agent::{EngineKind, durable};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

const FORMAT: u32 = 1;
const MARKER: &str = "hearth.json";
const CLIENT: &str = "client.json";

#[derive(clap::Args)]
pub(crate) struct DataDirArgs {
    /// Where the server keeps its images, microVMs and keys [default: /var/lib/hearth/data]
    #[arg(long, value_name = "FOLDER")]
    data_dir: Option<PathBuf>,
}

impl DataDirArgs {
    pub(crate) fn locate(&self) -> Result<DataDir> {
        Ok(DataDir(match &self.data_dir {
            Some(dir) => std::path::absolute(dir)?,
            None => super::home()?.join("data"),
        }))
    }
}

/// A data folder that goes when this is dropped, with its trust bundle.
pub(crate) struct Temporary(TempDir);

impl Temporary {
    /// Beside the runtime files, since `/tmp` may be in memory or forbid devices.
    pub(crate) fn new() -> Result<Self> {
        let home = fs::canonicalize(super::home()?).context("run `sudo hearth setup` first")?;
        Ok(Self(TempDir::with_prefix_in("dev-", home)?))
    }

    pub(crate) fn args(&self) -> DataDirArgs {
        DataDirArgs { data_dir: Some(self.0.path().into()) }
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        let _ = super::trust::bundle_of(self.0.path()).map(fs::remove_file);
    }
}

#[derive(Serialize, Deserialize)]
struct Marker {
    format: u32,
    engine: EngineKind,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ForClients {
    pub(crate) settings: Settings,
    pub(crate) account: AccountId,
    /// In PEM. It is empty if the server's certificate is the operator's.
    pub(crate) authority: String,
}

pub(crate) struct DataDir(PathBuf);

/// Keeps other servers out of the folder while it lives.
pub(crate) struct Claim {
    _lock: File,
}

impl DataDir {
    pub(crate) fn path(&self) -> &Path {
        &self.0
    }

    /// The engine that its snapshots are for; `None` if no server has used it yet.
    pub(crate) fn engine(&self) -> Result<Option<EngineKind>> {
        let dir = self.0.display();
        let Some(Marker { format, engine }) = durable::read_json(&self.0.join(MARKER))? else {
            let mut entries = std::fs::read_dir(&self.0).into_iter().flatten().flatten();
            let is_empty = entries.all(|entry| entry.file_name() == "lost+found");
            ensure!(
                is_empty,
                "{dir} holds files that are not Hearth's; name a new or empty folder"
            );
            return Ok(None);
        };
        ensure!(
            format <= FORMAT,
            "{dir} was written by a newer Hearth (format {format}); upgrade this one"
        );
        Ok(Some(engine))
    }

    /// Makes the folder if need be.
    pub(crate) fn claim(&mut self, engine: EngineKind) -> Result<Claim> {
        fs::create_dir_all(&self.0)?;
        fs::set_permissions(&self.0, Permissions::from_mode(0o700))?;
        // One spelling, since the names of its cgroup and its trust bundle follow from it.
        self.0 = fs::canonicalize(&self.0)?;
        let lock = File::open(&self.0)?;
        lock.try_lock().map_err(io::Error::from).with_context(|| {
            format!(
                "another server is using {}; stop it, or name another --data-dir",
                self.0.display()
            )
        })?;
        durable::write_json(&self.0.join(MARKER), &Marker { format: FORMAT, engine })?;
        Ok(Claim { _lock: lock })
    }

    pub(crate) fn database(&self) -> PathBuf {
        self.0.join("records.db")
    }

    pub(crate) fn blobs(&self) -> PathBuf {
        self.0.join("blobs")
    }

    pub(crate) fn agent(&self) -> PathBuf {
        self.0.join("agent")
    }

    pub(crate) fn write_for_clients(&self, clients: &ForClients) -> Result<()> {
        durable::write_json(&self.0.join(CLIENT), clients)
    }

    pub(crate) fn for_clients(&self) -> Result<ForClients> {
        durable::read_json(&self.0.join(CLIENT))?.with_context(|| {
            format!(
                "no server has started on {} yet; run `sudo hearth serve`, or name its --data-dir",
                self.0.display()
            )
        })
    }
}
