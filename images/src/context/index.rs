//! Lists a zip as a tree, the same whichever system or tool made it.

use std::collections::BTreeMap;
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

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
    pub(super) mtime: Duration,
}

/// A file and a link hold the number of their entry in the zip.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Dir,
    File(usize),
    Symlink(usize),
}

/// `dockerfile` is the path that the build was told to find it at.
pub(super) fn read(
    zip: &ZipArchive<impl Read + Seek>,
    dockerfile: Option<&str>,
    limits: &Limits,
) -> Result<Index> {
    limits.admit(zip.len() as u64, 0)?;
    let mut bytes = 0_u64;
    let (mut items, now) = (Index::new(), UNIX_EPOCH.elapsed()?);
    // Some programs on Windows claim to be on Unix, where a backslash is a letter like any other.
    let has_slashes = zip.file_names().any(|name| name.is_ok_and(|it| it.contains('/')));
    for number in 0..zip.len() {
        let entry = zip.by_index_data(number)?;
        let name = match has_slashes && entry.system() == System::Unix {
            true => entry.name()?.into_owned(),
            false => entry.name()?.replace('\\', "/"),
        };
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
        let item = Item {
            kind,
            size: entry.size(),
            mode: mode.map_or(DEFAULT_MODE, |mode| mode & 0o7777),
            mtime: modified(entry.last_modified()).map_or(now, |time| time.min(now)),
        };
        items.insert(paths::clean(name), item);
    }
    items.retain(|path, _| path.file_name().is_some() && !path.starts_with(FINDER_LITTER));
    let is_as_told = dockerfile.is_some_and(|path| items.contains_key(&paths::clean(path)));
    with_all_parents(if is_as_told { items } else { without_enclosing_folder(items) }, limits)
}

/// The latest time that a zip's can stand for, so that no edit looks older than the last build.
/// Zips count in steps of two seconds, and those that are made to be reproducible have no times.
fn modified(time: Option<zip::DateTime>) -> Option<Duration> {
    let time = PrimitiveDateTime::try_from(time.filter(|it| it.year() > 1980)?).ok()?;
    Some(Duration::from_secs(time.assume_utc().unix_timestamp().unsigned_abs() + 2))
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
    items.insert(PathBuf::new(), dir(Duration::ZERO));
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
