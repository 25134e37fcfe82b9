//! Lists a zip as a tree, the same whichever system or tool made it.

use std::collections::BTreeMap;
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use time::PrimitiveDateTime;
use zip::{System, ZipArchive};

use super::{BuildFiles, Ignore};
use crate::{IMAGE_INDEXES, Limits, paths};

/// Where macOS puts resource forks.
const FINDER_LITTER: &str = "__MACOSX";
/// For a folder that has no entry, and for all from Windows, which has no modes. Docker does alike.
const DEFAULT_MODE: u32 = 0o755;

/// The root is the empty path.
pub(super) type Index = BTreeMap<PathBuf, Item>;

#[derive(Clone, Copy, Debug)]
pub(super) struct Item {
    pub(super) kind: Kind,
    pub(super) size: u64,
    pub(super) mode: u32,
    pub(super) mtime: i64,
}

/// A file and a link hold the number of their entry in the zip.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Dir,
    File(usize),
    Symlink(usize),
}

pub(super) fn read(zip: &ZipArchive<impl Read + Seek>, limits: &Limits) -> Result<Index> {
    limits.admit(zip.len() as u64, 0)?;
    let mut bytes = 0_u64;
    let mut items = Index::new();
    for number in 0..zip.len() {
        let entry = zip.by_index_data(number)?;
        let name = entry.name()?.replace('\\', "/");
        bytes = bytes.saturating_add(entry.size());
        limits.admit(0, bytes)?;
        paths::check_length(name.as_ref())?;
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
            size: entry.size(),
            mode: mode.map_or(DEFAULT_MODE, |mode| mode & 0o7777),
            mtime: mtime.map_or(0, |time| time.assume_utc().unix_timestamp()),
        };
        items.insert(paths::clean(name), item);
    }
    items.retain(|path, _| path.file_name().is_some() && !path.starts_with(FINDER_LITTER));
    with_all_parents(without_enclosing_folder(items), limits)
}

/// Compressing a folder, and not its contents, puts everything one level down.
fn without_enclosing_folder(items: Index) -> Index {
    let top = items.keys().next().and_then(|path| path.iter().next()).map(PathBuf::from);
    let says_what_to_build = |path: &Path| {
        path.as_os_str().eq_ignore_ascii_case(BuildFiles::DOCKERFILE)
            || IMAGE_INDEXES.iter().any(|name| path == *name)
    };
    let encloses = |top: &PathBuf| {
        items.keys().all(|path| path.starts_with(top))
            && items.keys().any(|path| path.strip_prefix(top).is_ok_and(says_what_to_build))
    };
    let Some(top) = top.filter(encloses) else { return items };
    items
        .iter()
        .filter_map(|(path, &item)| Some((path.strip_prefix(&top).ok()?.into(), item)))
        .collect()
}

fn with_all_parents(mut items: Index, limits: &Limits) -> Result<Index> {
    let known: Vec<_> = items.iter().map(|(path, item)| (path.clone(), item.mtime)).collect();
    let dir = |mtime| Item { kind: Kind::Dir, size: 0, mode: DEFAULT_MODE, mtime };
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
        limits.admit(items.len() as u64, 0)?;
    }
    Ok(items)
}

/// An excluded folder stays if something in it does.
pub(super) fn remove_ignored(items: &mut Index, ignore: &Ignore) {
    let (mut last_kept, mut gone) = (Path::new(""), Vec::new());
    for path in items.keys().rev() {
        if last_kept.starts_with(path) || !ignore.excludes(path) {
            last_kept = path;
        } else {
            gone.push(path.clone());
        }
    }
    for path in gone {
        items.remove(&path);
    }
}
