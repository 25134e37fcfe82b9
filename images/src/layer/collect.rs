//! Removes from a store what no image has and no recent build has used. All of this blocks.
//!
//! A layer's folder, like each file of the cache, has the time of its last use.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::time::{SystemTime, UNIX_EPOCH};

use fs_err as fs;
use tempfile::TempDir;

use super::cache::{MEMOS, STEPS};
use super::{Layer, LayerId, LayerStore};

impl Layer {
    pub(super) fn mark_used(&self, at: SystemTime) -> io::Result<()> {
        File::open(&self.dir)?.set_modified(at)
    }
}

impl LayerStore {
    /// Has the layer count as long unused, if it is this store's.
    pub fn expire(&self, id: LayerId) -> io::Result<()> {
        self.find(id).map_or(Ok(()), |layer| layer.mark_used(UNIX_EPOCH))
    }

    /// No build may use the store meanwhile. The slow part is left to dropping what this returns.
    pub fn collect(
        &self,
        in_use: &HashSet<LayerId>,
        used_before: SystemTime,
    ) -> io::Result<TempDir> {
        let trash = self.staging()?;
        let is_old = |entry: &fs::DirEntry| entry.metadata()?.modified().map(|it| it < used_before);
        for entry in fs::read_dir(&self.dir)? {
            let entry = entry?;
            let id = entry.file_name().to_string_lossy().parse();
            if id.is_ok_and(|id| !in_use.contains(&id)) && is_old(&entry)? {
                fs::rename(entry.path(), trash.path().join(entry.file_name()))?;
            }
        }
        // Or a power cut could bring back a layer that has lost some of its files.
        File::open(&self.dir)?.sync_all()?;
        for entry in fs::read_dir(self.subdir(STEPS)?)?.chain(fs::read_dir(self.subdir(MEMOS)?)?) {
            let entry = entry?;
            if is_old(&entry)? {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(trash)
    }
}
