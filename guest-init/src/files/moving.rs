//! Moves a file or a tree as `mv` does.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, lchown, symlink};
use std::path::Path;

use rustix::fs::{CWD, FileType, Mode};
use walkdir::WalkDir;

use super::{is_kernels, remove_path};

pub(super) fn rename(from: &Path, to: &Path) -> io::Result<()> {
    match fs::rename(from, to) {
        // An overlay says so too, of any folder that the image has.
        Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {}
        renamed => return renamed,
    }
    let copy = to.with_file_name(hearth_tree::draft_name()?);
    if let Err(error) = copy_tree(from, &copy).and_then(|()| fs::rename(&copy, to)) {
        let _ = remove_path(&copy, true);
        return Err(error);
    }
    remove_path(from, true)
}

fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    for entry in WalkDir::new(from).follow_root_links(false) {
        let entry = entry?;
        let (source, metadata) = (entry.path(), entry.metadata()?);
        if is_kernels(source) && !metadata.is_symlink() {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        let mut target = to.to_owned();
        target.extend(source.strip_prefix(from).map_err(io::Error::other)?);
        if metadata.is_symlink() {
            symlink(fs::read_link(source)?, &target)?;
        } else if metadata.is_dir() {
            fs::create_dir(&target)?;
        } else if metadata.is_file() {
            fs::copy(source, &target)?;
            File::open(&target)?.set_modified(metadata.modified()?)?;
        } else {
            let kind = FileType::from_raw_mode(metadata.mode());
            rustix::fs::mknodat(CWD, &target, kind, Mode::empty(), metadata.rdev())?;
        }
        lchown(&target, Some(metadata.uid()), Some(metadata.gid()))?;
        if !metadata.is_symlink() {
            fs::set_permissions(&target, metadata.permissions())?;
        }
    }
    Ok(())
}
