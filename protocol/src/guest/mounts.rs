//! What is done to a guest's files before its main process starts.

use serde::{Deserialize, Serialize};

use crate::SecretBytes;

/// Layers carry the content of mounts in this folder, which the guest's own `/dev` covers. So an
/// engine needs to know nothing of mounts, and what is written to one is found among the changes.
pub const MOUNTS_DIR: &str = "dev/.mounts";

/// Precedes the [`Start`](super::Start) of a build step.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Furnish {
    /// Outer ones first.
    pub mounts: Vec<Mount>,
    /// To be blanked out of the output.
    pub secrets: Vec<SecretBytes>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mount {
    pub source: MountSource,
    pub target: String,
    pub read_only: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum MountSource {
    /// The file or folder of this name in [`MOUNTS_DIR`].
    Layered(String),
    Tmpfs {
        bytes: Option<u64>,
    },
    /// A file that is never on a disk.
    File {
        content: SecretBytes,
        uid: u32,
        gid: u32,
        mode: u32,
    },
}

/// Precedes a start on gVisor, whose overlay drops the setuid and setgid bits of what it copies up,
/// and cannot copy up a FIFO. So the guest does that for it, beforehand.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shield {
    /// Those that are not such a thing in the merged image are passed over.
    pub paths: Vec<String>,
    /// An app is spared the copies of programs, which it would not change.
    pub has_files: bool,
}
