//! Packs a folder as a zip, with its modes, times and symbolic links.

use std::fs::File;
use std::io::{self, BufWriter};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use time::{OffsetDateTime, PrimitiveDateTime};
use walkdir::WalkDir;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

/// Returns a file with no name. `includes` gets each path relative to `dir`, and whether it is a
/// folder; nothing below a folder that it rejects is looked at.
pub fn zip_folder(dir: &Path, includes: impl Fn(&Path, bool) -> bool) -> io::Result<File> {
    let relative = |path: &Path| path.strip_prefix(dir).unwrap_or(path).to_owned();
    let entries = WalkDir::new(dir).min_depth(1).sort_by_file_name().into_iter();
    let mut zip = ZipWriter::new(BufWriter::new(tempfile::tempfile()?));
    for entry in entries.filter_entry(|it| includes(&relative(it.path()), it.file_type().is_dir()))
    {
        let entry = entry?;
        let (name, metadata) = (text(&relative(entry.path()))?, entry.metadata()?);
        let modified = OffsetDateTime::from(metadata.modified()?);
        let modified = PrimitiveDateTime::new(modified.date(), modified.time());
        // The zip goes to a server close by, where packing would take longer than sending.
        let options = SimpleFileOptions::default()
            .compression_method(CompressionMethod::Stored)
            .unix_permissions(metadata.permissions().mode())
            .last_modified_time(modified.try_into().unwrap_or_default())
            .large_file(metadata.len() >= zip::ZIP64_BYTES_THR);
        if metadata.is_dir() {
            zip.add_directory(name, options)?;
        } else if metadata.is_symlink() {
            zip.add_symlink(name, text(&fs_err::read_link(entry.path())?)?, options)?;
        } else if metadata.is_file() {
            zip.start_file(name, options)?;
            io::copy(&mut fs_err::File::open(entry.path())?, &mut zip)?;
        }
    }
    Ok(zip.finish()?.into_inner()?)
}

fn text(path: &Path) -> io::Result<String> {
    let unfit = || io::Error::other(format!("the name {path:?} is not UTF-8, as a zip needs"));
    path.to_str().map(String::from).ok_or_else(unfit)
}
