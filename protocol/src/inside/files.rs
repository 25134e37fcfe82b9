//! Files. A path that is not absolute begins at the app's working folder.

use serde::{Deserialize, Serialize};

use super::Fault;
use crate::Timestamp;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Place {
    pub path: String,
}

/// Where to make something, with any folders that are missing above it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Destination {
    pub path: String,
    /// The owner, as `user[:group]`. Without it a file keeps its own, and a new one is the app's.
    pub user: Option<String>,
    /// In octal, likewise. A tree has its own modes.
    pub mode: Option<String>,
    /// For a file that is new, in place of 644.
    pub new_mode: Option<String>,
}

/// Replaces a file that is in the way.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Move {
    pub from: String,
    pub to: String,
}

/// A path to remove or to watch.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Extent {
    pub path: String,
    #[serde(default)]
    pub recursive: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FileKind {
    File,
    Directory,
    Symlink,
    Other,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FileInfo {
    pub name: String,
    pub kind: FileKind,
    pub size: u64,
    /// In octal.
    pub mode: String,
    pub uid: u32,
    pub gid: u32,
    pub modified_at: Timestamp,
    /// Of a symbolic link, as it is written.
    pub target: Option<String>,
    /// What a symbolic link leads to, if anything.
    pub target_kind: Option<FileKind>,
}

impl FileInfo {
    pub fn leads_to_directory(&self) -> bool {
        self.target_kind.unwrap_or(self.kind) == FileKind::Directory
    }
}

/// In the order of their names.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Listing {
    pub entries: Vec<FileInfo>,
}

/// One line of a watch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum FileEvent {
    /// Always the first. Changes from here on are reported.
    Watching,
    /// Made, or moved here.
    Created {
        path: String,
    },
    Modified {
        path: String,
    },
    /// Removed, or moved away.
    Removed {
        path: String,
    },
    /// Changes may have been missed, around a snapshot or in a flood.
    Missed,
    /// The last.
    Error(Fault),
}
