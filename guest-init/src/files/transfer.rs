//! Files and trees on their way in and out.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use hearth_protocol::guest::{Download, MAX_FRAME, Stream, Upload};
use hearth_protocol::inside::{FaultCode, FileInfo};
use hearth_tree::{Draft, at, is_draft, open_dir};
use rustix::fs::PROC_SUPER_MAGIC;
use tokio::io::AsyncWriteExt;
use tokio_util::io::SyncIoBridge;

use super::{Target, blocking, describe, is_kernels, make_dirs};
use crate::app::App;

const MOST_ENTRIES: usize = 250_000;
const FILE_MODE: u32 = 0o644;
const READ_BYTES: usize = 4 * MAX_FRAME as usize;

/// Something that is known to be there, ready to be sent.
pub(crate) enum Outgoing {
    File(io::Take<File>),
    Tree(PathBuf),
    Listing(PathBuf, Vec<OsString>),
}

pub(crate) fn download(app: &App, download: &Download) -> Result<Outgoing> {
    let (Download::File(place) | Download::Tree(place) | Download::Listing(place)) = download;
    let path = app.locate(&place.path)?;
    let refusal = |code: FaultCode, what: &str| code.because(format!("{}: {what}", path.display()));
    // Without the flag, opening a FIFO would wait for its writer.
    let file =
        File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&path).map_err(at(&path))?;
    // Its files show the environment of commands, and guest-init's own memory.
    let is_proc = rustix::fs::fstatfs(&file)?.f_type == PROC_SUPER_MAGIC;
    ensure!(!is_proc, refusal(FaultCode::PermissionDenied, "only a command can read /proc"));
    let metadata = file.metadata()?;
    Ok(match download {
        Download::File(_) if metadata.is_file() => Outgoing::File(file.take(metadata.len())),
        Download::File(_) if metadata.is_dir() => {
            bail!(refusal(FaultCode::IsADirectory, "is a directory"))
        }
        Download::File(_) => bail!(refusal(FaultCode::BadRequest, "not a regular file")),
        _ if !metadata.is_dir() => bail!(refusal(FaultCode::NotADirectory, "not a directory")),
        Download::Tree(_) => Outgoing::Tree(path),
        Download::Listing(_) => Outgoing::Listing(path.clone(), names_in(&path)?),
    })
}

impl Outgoing {
    pub(crate) fn length(&self) -> Option<u64> {
        if let Self::File(file) = self { Some(file.limit()) } else { None }
    }

    /// A failure resets the stream, so that no part passes for the whole.
    pub(crate) async fn send(self, mut stream: Stream) -> Result<()> {
        match self {
            Self::File(mut file) => {
                let mut bytes = vec![0; READ_BYTES.min(file.limit() as usize)];
                while file.limit() > 0 {
                    let length = file.read(&mut bytes)?;
                    ensure!(length > 0, "the file has shrunk");
                    stream.write_all(&bytes[..length]).await?;
                }
                Ok(stream.shutdown().await?)
            }
            Self::Tree(path) => {
                write(stream, move |out| hearth_tree::pack(&path, out, |dir| !is_kernels(dir)))
                    .await
            }
            Self::Listing(path, names) => write(stream, move |out| list(&path, &names, out)).await,
        }
    }
}

async fn write(
    stream: Stream,
    all: impl FnOnce(&mut SyncIoBridge<Stream>) -> io::Result<()> + Send + 'static,
) -> Result<()> {
    let mut out = SyncIoBridge::new(stream);
    blocking(move || all(&mut out).and_then(|()| out.shutdown())).await
}

fn names_in(dir: &Path) -> Result<Vec<OsString>> {
    let entries = fs::read_dir(dir)?.take(MOST_ENTRIES + 1);
    let mut names = entries.map(|it| Ok(it?.file_name())).collect::<io::Result<Vec<_>>>()?;
    let crowded = || format!("{} has more than {MOST_ENTRIES} entries.", dir.display());
    ensure!(names.len() <= MOST_ENTRIES, FaultCode::TooMany.because(crowded()));
    names.retain(|name| !is_draft(name));
    names.sort();
    Ok(names)
}

/// Writes a `Listing` entry by entry.
fn list(dir: &Path, names: &[OsString], out: impl Write) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(MAX_FRAME as usize, out);
    out.write_all(br#"{"entries":["#)?;
    // One that cannot be described has just been removed.
    for (index, entry) in names.iter().filter_map(|it| describe(&dir.join(it)).ok()).enumerate() {
        out.write_all(if index > 0 { b"," } else { b"" })?;
        serde_json::to_writer(&mut out, &entry)?;
    }
    out.write_all(b"]}")?;
    out.flush()
}

/// Gives the stream back for the reply.
pub(crate) async fn upload(
    app: &App,
    upload: Upload,
    mut stream: Stream,
) -> Result<(Stream, Result<FileInfo>)> {
    let (Upload::File(destination) | Upload::Tree(destination)) = &upload;
    let target = match Target::new(app, destination) {
        Ok(target) => target,
        Err(error) => return Ok((stream, Err(error))),
    };
    if let Upload::File(destination) = upload {
        let received = receive_file(target, destination.path.ends_with('/'), &mut stream).await;
        return Ok((stream, received));
    }
    let mut archive = SyncIoBridge::new(stream);
    blocking(move || {
        let Target { path, owner, .. } = target;
        let unpacked = make_dirs(&path, owner)
            .and_then(|()| hearth_tree::unpack(&mut archive, &open_dir(&path)?, Some(owner)))
            .and_then(|()| describe(&path));
        Ok((archive.into_inner(), unpacked.map_err(Into::into)))
    })
    .await
}

async fn receive_file(
    target: Target,
    names_a_folder: bool,
    stream: &mut Stream,
) -> Result<FileInfo> {
    // Like `cp`, it writes to where a link leads.
    let path = fs::canonicalize(&target.path).unwrap_or(target.path);
    let old = fs::metadata(&path).ok();
    let is_folder = names_a_folder || old.as_ref().is_some_and(fs::Metadata::is_dir);
    let Some((parent, name)) = path.parent().zip(path.file_name()).filter(|_| !is_folder) else {
        bail!(FaultCode::IsADirectory.because(format!("{}: is a directory", path.display())));
    };
    let special =
        || FaultCode::BadRequest.because(format!("{}: not a regular file", path.display()));
    ensure!(old.iter().all(fs::Metadata::is_file), special());
    make_dirs(parent, target.owner)?;

    let dir = open_dir(parent).map_err(at(parent))?;
    let mut draft = Draft::new(&dir).map_err(at(&path))?;
    while let bytes = stream.next_bytes().await?
        && !bytes.is_empty()
    {
        draft.file.write_all(&bytes).map_err(at(&path))?;
    }
    let mode = target
        .mode
        .or(old.as_ref().map(|it| it.mode() & 0o777))
        .or(target.new_mode)
        .unwrap_or(FILE_MODE);
    let owner =
        old.filter(|_| !target.is_owner_named).map_or(target.owner, |it| (it.uid(), it.gid()));
    draft.commit(name, mode, Some(owner)).map_err(at(&path))?;
    Ok(describe(&path)?)
}
