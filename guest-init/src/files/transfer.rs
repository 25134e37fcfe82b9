//! Files and trees on their way in and out.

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

use super::{Target, blocking, describe, make_dirs};
use crate::app::App;

const FILE_MODE: u32 = 0o644;
const READ_BYTES: usize = 4 * MAX_FRAME as usize;

/// Something that is known to be there, ready to be sent.
pub(crate) enum Outgoing {
    File(io::Take<File>),
    Tree(PathBuf),
    Listing(PathBuf),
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
        Download::Listing(_) => Outgoing::Listing(path),
    })
}

impl Outgoing {
    pub(crate) fn length(&self) -> Option<u64> {
        if let Self::File(file) = self { Some(file.limit()) } else { None }
    }

    /// A failure resets the stream, so that no part passes for the whole.
    pub(crate) async fn send(self, mut stream: Stream) -> Result<()> {
        type Writer = fn(&Path, &mut SyncIoBridge<Stream>) -> io::Result<()>;
        let (path, write): (_, Writer) = match self {
            Self::File(mut file) => {
                let mut bytes = vec![0; READ_BYTES.min(file.limit() as usize)];
                while file.limit() > 0 {
                    let length = file.read(&mut bytes)?;
                    ensure!(length > 0, "the file has shrunk");
                    stream.write_all(&bytes[..length]).await?;
                }
                return Ok(stream.shutdown().await?);
            }
            Self::Tree(path) => {
                (path, |path, out| hearth_tree::pack(path, out, |dir| !is_kernels(dir)))
            }
            Self::Listing(path) => (path, |path, out| list(path, out)),
        };
        let mut out = SyncIoBridge::new(stream);
        blocking(move || write(&path, &mut out).and_then(|()| out.shutdown())).await
    }
}

/// Whether it is part of `/proc` or `/sys`.
pub(super) fn is_kernels(dir: &Path) -> bool {
    rustix::fs::statfs(dir)
        .is_ok_and(|it| [PROC_SUPER_MAGIC, libc::SYSFS_MAGIC].contains(&it.f_type))
}

/// Writes a `Listing` entry by entry.
fn list(dir: &Path, out: impl Write) -> io::Result<()> {
    let mut names =
        fs::read_dir(dir)?.map(|it| Ok(it?.file_name())).collect::<io::Result<Vec<_>>>()?;
    names.retain(|name| !is_draft(name));
    names.sort();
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
    let mode = target.mode.or(old.as_ref().map(|it| it.mode() & 0o777)).unwrap_or(FILE_MODE);
    let owner =
        old.filter(|_| !target.is_owner_named).map_or(target.owner, |it| (it.uid(), it.gid()));
    draft.commit(name, mode, Some(owner)).map_err(at(&path))?;
    Ok(describe(&path)?)
}
