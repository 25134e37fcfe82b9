//! What a snapshot was made with. It keeps its VMM beside it, since no other is sure to load it.

use std::collections::BTreeMap;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use fs_err as fs;
use hearth_protocol::Cpu;
use serde::{Deserialize, Serialize};

use crate::durable;

const FILE: &str = "origin.json";

#[derive(Serialize, Deserialize)]
struct Origin {
    /// The BLAKE3 hash of each of the VMM's programs.
    vmm: BTreeMap<String, String>,
    cpu: Cpu,
    host_kernel: String,
    /// Likewise a hash. gVisor is its own kernel.
    guest_kernel: Option<String>,
}

/// The VMM for new snapshots: copies of the runtime's programs, which an upgrade may overwrite.
pub(super) struct Programs {
    pub(super) dir: PathBuf,
    origin: Origin,
}

impl Programs {
    /// `copies` outlasts the server, so that snapshots of one VMM share one file. Blocks.
    pub(super) fn copy(programs: &[PathBuf], kernel: Option<&Path>, copies: &Path) -> Result<Self> {
        fs::create_dir_all(copies)?;
        let mut vmm = BTreeMap::new();
        for program in programs {
            let name = program.file_name().unwrap_or_default().to_string_lossy();
            let (copy, wanted) = (copies.join(&*name), hash(program)?);
            if hash(&copy).ok().as_ref() != Some(&wanted) {
                durable::write(&copy, &fs::read(program)?)?;
            }
            fs::set_permissions(&copy, Permissions::from_mode(0o555))?;
            vmm.insert(name.into(), wanted);
        }
        let origin = Origin {
            vmm,
            cpu: own_cpu()?,
            host_kernel: rustix::system::uname().release().to_string_lossy().into(),
            guest_kernel: kernel.map(hash).transpose()?,
        };
        Ok(Self { dir: copies.into(), origin })
    }

    /// Puts them, and the record, in the folder of an image's snapshot.
    pub(super) fn sign(&self, snapshot: &Path) -> Result<()> {
        for name in self.origin.vmm.keys() {
            fs::hard_link(self.dir.join(name), snapshot.join(name))?;
        }
        durable::jot_json(&snapshot.join(FILE), &self.origin)
    }
}

pub(super) fn check_cpu(snapshot: &Path) -> Result<()> {
    let origin = durable::read_json::<Origin>(&snapshot.join(FILE))?;
    let then = origin.with_context(|| format!("{} is missing", snapshot.join(FILE).display()))?.cpu;
    own_cpu()?.obstacle(&then).map_or(Ok(()), |obstacle| Err(anyhow!(obstacle)))
}

pub(super) fn own_cpu() -> Result<Cpu> {
    let cpuinfo = fs::read_to_string("/proc/cpuinfo")?;
    let fields = cpuinfo.lines().filter_map(|line| line.split_once(':'));
    let value = |name| fields.clone().find(|it| it.0.trim() == name).map_or("", |it| it.1.trim());
    Ok(Cpu {
        model: ["vendor_id", "cpu family", "model"].map(value).join(" "),
        flags: value("flags").split_whitespace().map(Into::into).collect(),
    })
}

fn hash(file: &Path) -> Result<String> {
    Ok(blake3::Hasher::new().update_reader(fs::File::open(file)?)?.finalize().to_string())
}
