//! Lists a zip as a tree, the same whichever system or tool made it.

use std::collections::BTreeMap;
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use time::PrimitiveDateTime;
use zip::{System, ZipArchive};

use crate::layer::{MAX_BYTES, MAX_ENTRIES};
use crate::paths;

/// The names that Docker looks for, in its order.
pub const DOCKERFILES: [&str; 2] = ["Dockerfile", "dockerfile"];
/// Where macOS puts resource forks.
const FINDER_LITTER: &str = "__MACOSX";
/// For a folder that has no entry, and for all from Windows, which has no modes. Docker does alike.
const DEFAULT_MODE: u32 = 0o755;
/// The kernel's own limit.
const MAX_PATH_BYTES: usize = 4096;

/// The root is the empty path.
pub(super) type Index = BTreeMap<PathBuf, Item>;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Item {
    pub(crate) kind: Kind,
    pub(crate) mode: u32,
    pub(crate) mtime: i64,
}

/// A file and a link hold the number of their entry in the zip.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Dir,
    File(usize),
    Symlink(usize),
}

pub(super) fn read(zip: &ZipArchive<impl Read + Seek>) -> Result<Index> {
    ensure!(zip.len() <= MAX_ENTRIES, "it holds more than {MAX_ENTRIES} files");
    let size = zip.decompressed_size().unwrap_or_default();
    ensure!(size <= MAX_BYTES.into(), "it unpacks to more than {} GiB", MAX_BYTES >> 30);

    let mut items = Index::new();
    for number in 0..zip.len() {
        let entry = zip.by_index_data(number)?;
        let name = entry.name()?.replace('\\', "/");
        ensure!(name.len() < MAX_PATH_BYTES, "a name is longer than {MAX_PATH_BYTES} bytes");
        ensure!(!name.split('/').any(|part| part == ".."), "{name:?} leads out of the archive");
        let kind = if name.ends_with('/') {
            Kind::Dir
        } else if entry.is_symlink() {
            Kind::Symlink(number)
        } else {
            Kind::File(number)
        };
        let mode = entry.unix_mode().filter(|&mode| entry.system() == System::Unix && mode != 0);
        let mtime = entry.last_modified().and_then(|it| PrimitiveDateTime::try_from(it).ok());
        let item = Item {
            kind,
            mode: mode.map_or(DEFAULT_MODE, |mode| mode & 0o7777),
            mtime: mtime.map_or(0, |time| time.assume_utc().unix_timestamp()),
        };
        items.insert(paths::clean(name), item);
    }
    items.retain(|path, _| path.file_name().is_some() && !path.starts_with(FINDER_LITTER));
    Ok(without_enclosing_folder(items))
}

/// Compressing a folder, and not its contents, puts everything one level down.
fn without_enclosing_folder(items: Index) -> Index {
    let top = items.keys().next().and_then(|path| path.iter().next()).map(PathBuf::from);
    let encloses = |top: &PathBuf| {
        DOCKERFILES.iter().any(|name| items.contains_key(&top.join(name)))
            && items.keys().all(|path| path.starts_with(top))
    };
    let Some(top) = top.filter(encloses) else { return items };
    items
        .iter()
        .filter_map(|(path, &item)| Some((path.strip_prefix(&top).ok()?.into(), item)))
        .collect()
}

pub(super) fn add_missing_parents(items: &mut Index) -> Result<()> {
    let known: Vec<_> = items.iter().map(|(path, item)| (path.clone(), item.mtime)).collect();
    let dir = |mtime| Item { kind: Kind::Dir, mode: DEFAULT_MODE, mtime };
    items.insert(PathBuf::new(), dir(0));
    for (path, mtime) in known {
        for parent in path.ancestors().skip(1).map(Path::to_owned) {
            if let Some(item) = items.get(&parent) {
                ensure!(
                    item.kind == Kind::Dir,
                    "{path:?} is inside {parent:?}, which is no folder"
                );
                break;
            }
            items.insert(parent, dir(mtime));
        }
    }
    Ok(())
}
