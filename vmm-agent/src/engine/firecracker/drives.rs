//! Block devices for a guest: its image's layers as read-only EROFS, and a blank ext4 disk.
//!
//! Each layer is packed once and is its own drive, so an edit never repacks the base.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use fs_err as fs;
use hearth_images::Layer;
use tempfile::{NamedTempFile, TempDir};

use super::jail;
use crate::blocking::blocking;
use crate::engine::mounts::with_private_mounts;
use crate::{durable, program};

/// x86 has interrupts for 17 devices, and a guest has others besides these.
const MOST_DRIVES: usize = 10;

/// The layers of each drive. If they are too many, some share: not the first, which is often
/// large, nor the last, which changes most often. A stopped microVM boots on the drives that its
/// image was built with, so a change here is a change of format.
fn groups(layers: &[Layer]) -> impl Iterator<Item = &[Layer]> {
    let (base, rest) = layers.split_at(1);
    let (middle, top) = rest.split_at(rest.len().saturating_sub(1));
    let per_drive = middle.len().div_ceil(MOST_DRIVES - 2).max(1);
    [base].into_iter().chain(middle.chunks(per_drive)).chain(top.chunks(1))
}

/// The folders in a drive that are layers, bottom first.
fn folders(group: &[Layer]) -> Vec<String> {
    match group.len() {
        1 => vec![".".into()],
        count => (0..count).map(|number| number.to_string()).collect(),
    }
}

/// Those folders for each drive.
pub(super) fn layout(layers: &[Layer]) -> Vec<Vec<String>> {
    groups(layers).map(folders).collect()
}

pub(super) struct Drives {
    dir: PathBuf,
}

impl Drives {
    pub(super) fn new(dir: &Path) -> Self {
        Self { dir: dir.to_owned() }
    }

    /// The files of the drives that hold `layers`.
    pub(super) async fn of(&self, layers: &[Layer]) -> Result<Vec<PathBuf>> {
        let mut drives = Vec::new();
        for group in groups(layers) {
            let packed = match group.to_vec() {
                group if group.len() == 1 => blocking(move || pack(&group[0])).await?,
                group => self.together(group).await?,
            };
            drives.push(self.bring_in(packed).await?);
        }
        Ok(drives)
    }

    pub(super) async fn blank_disk(&self, gib: u32) -> Result<PathBuf> {
        let file = self.dir.join(format!("blank-{gib}.ext4"));
        blocking(move || {
            make_once(file, |draft| {
                // Nothing is zeroed or set aside, so a copy has a few hundred KiB of data.
                let mut mke2fs = Command::new("mke2fs");
                mke2fs.args(["-qF", "-t", "ext4", "-b", "4096", "-m", "0"]);
                mke2fs.args(["-O", "sparse_super2,^resize_inode"]);
                mke2fs.args(["-E", "lazy_itable_init,lazy_journal_init,num_backup_sb=0"]);
                program::run(mke2fs.arg(draft).arg(format!("{gib}G")))
            })
        })
        .await
    }

    /// A base's drive is among the runtime files, which may be on another filesystem.
    async fn bring_in(&self, packed: PathBuf) -> Result<PathBuf> {
        if packed.starts_with(self.dir.with_file_name("")) {
            return Ok(packed);
        }
        let file = self.dir.join(blake3::hash(packed.as_os_str().as_encoded_bytes()).to_string());
        let import = move |draft: &Path| {
            fs::remove_file(draft)?;
            jail::import(&packed, draft)
        };
        blocking(|| make_once(file, import)).await
    }

    /// Kept with the topmost of them, and so collected with that.
    async fn together(&self, group: Vec<Layer>) -> Result<PathBuf> {
        let ids: String = group.iter().map(|layer| layer.id().to_string()).collect();
        let file =
            group[group.len() - 1].dir().join(format!("{}.erofs", blake3::hash(ids.as_bytes())));
        // Removed out here, where the layers are not mounted in it.
        let tree = TempDir::new_in(&self.dir)?;
        let root = tree.path().to_owned();
        let file = with_private_mounts(move |mounts| {
            for (layer, name) in group.iter().zip(folders(&group)) {
                fs::create_dir(root.join(&name))?;
                mounts.bind(&layer.tree(), &root.join(name))?;
            }
            make_once(file, |draft| mkfs_erofs(&root, draft))
        });
        file.await
    }
}

/// The layer as EROFS, kept beside its tree. Blocks.
pub(crate) fn pack(layer: &Layer) -> Result<PathBuf> {
    make_once(layer.dir().join("tree.erofs"), |draft| mkfs_erofs(&layer.tree(), draft))
}

fn mkfs_erofs(tree: &Path, file: &Path) -> Result<()> {
    program::run(Command::new("mkfs.erofs").arg(file).arg(tree))
}

/// Has `make` write `file` unless it exists. It appears whole, and never changes after.
fn make_once(file: PathBuf, make: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    if !file.exists() {
        let draft = NamedTempFile::new_in(file.with_file_name(""))?.into_temp_path();
        make(&draft)?;
        jail::make_shareable(&draft)?;
        durable::sync(&draft)?;
        match draft.persist_noclobber(&file) {
            Err(_) if file.exists() => {}
            persisted => persisted?,
        }
    }
    Ok(file)
}
