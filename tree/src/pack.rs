//! A folder's content as an archive.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rustix::fs::OFlags;
use tar::{Builder, Header, HeaderMode};
use walkdir::{DirEntry, WalkDir};

use crate::{at, is_draft};

const BUFFER_BYTES: usize = 256 << 10;

/// Takes files, folders and symbolic links, and passes over what vanishes meanwhile. A hard link
/// becomes a file of its own. Of a folder that `may_enter` refuses, it takes only the name.
pub fn pack(root: &Path, out: impl Write, may_enter: impl Fn(&Path) -> bool) -> io::Result<()> {
    let out: Box<dyn Write> = Box::new(BufWriter::with_capacity(BUFFER_BYTES, out));
    let mut archive = Builder::new(out);
    let mut entries = WalkDir::new(root).min_depth(1).sort_by_file_name().into_iter();
    while let Some(entry) = entries.next() {
        let appended = entry.map_err(io::Error::from).and_then(|entry| {
            if entry.file_type().is_dir() && !may_enter(entry.path()) {
                entries.skip_current_dir();
            }
            append(&mut archive, root, &entry).map_err(at(entry.path()))
        });
        if let Some(error) = appended.err().filter(|it| it.kind() != io::ErrorKind::NotFound) {
            // A builder that is dropped ends its archive, which would then pass for whole.
            *archive.get_mut() = Box::new(io::sink());
            return Err(error);
        }
    }
    archive.into_inner()?.flush()
}

fn append(archive: &mut Builder<impl Write>, root: &Path, entry: &DirEntry) -> io::Result<()> {
    let name = entry.path().strip_prefix(root).map_err(io::Error::other)?;
    let header = |metadata| {
        let mut header = Header::new_gnu();
        header.set_metadata_in_mode(&metadata, HeaderMode::Complete);
        header
    };
    match entry.file_type() {
        _ if is_draft(entry.file_name()) => Ok(()),
        kind if kind.is_dir() => {
            archive.append_data(&mut header(entry.metadata()?), name, io::empty())
        }
        kind if kind.is_symlink() => {
            archive.append_link(&mut header(entry.metadata()?), name, fs::read_link(entry.path())?)
        }
        kind if kind.is_file() => {
            // It may have been swapped for something else by now.
            let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits().cast_signed();
            let file = File::options().read(true).custom_flags(flags).open(entry.path())?;
            let metadata = file.metadata()?;
            let mut content = file.take(metadata.len());
            archive.append_data(&mut header(metadata), name, Whole(&mut content))
        }
        _ => Ok(()),
    }
}

/// Fails if the file ends early, after which no more of the archive would be in its place.
struct Whole<'a>(&'a mut io::Take<File>);

impl Read for Whole<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer)? {
            0 if self.0.limit() > 0 => Err(io::Error::other("it shrank while it was read")),
            length => Ok(length),
        }
    }
}
