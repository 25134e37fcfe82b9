//! Reads a stack of layers as the guest will see it, without mounting anything.

use std::fs::{self, File, Metadata};
use std::io::Read;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use hearth_protocol::guest::OPAQUE_XATTR;

use super::Layer;
use crate::paths;

/// Far above any real `/etc/passwd`.
const MAX_TEXT_BYTES: u64 = 16 << 20;

#[derive(Clone, Copy)]
pub(crate) struct Stack<'a>(pub(crate) &'a [Layer]);

impl Stack<'_> {
    /// `path` with every link in it followed. The result need not exist.
    pub(crate) fn resolve(self, path: &Path) -> Result<PathBuf> {
        paths::resolve(path, |at| {
            let link = self.find(at).filter(|(_, metadata)| metadata.is_symlink());
            Ok(link.map(|(on_host, _)| fs::read_link(on_host)).transpose()?)
        })
    }

    /// What is at a path that has no link among its parents.
    pub(crate) fn metadata(self, path: &Path) -> Option<Metadata> {
        self.find(path).map(|(_, metadata)| metadata)
    }

    /// A file's text, or none if there is no such file.
    pub(crate) fn text(self, path: &str) -> Result<String> {
        let mut bytes = Vec::new();
        let found = self.find(&self.resolve(path.as_ref())?);
        if let Some((on_host, _)) = found.filter(|(_, metadata)| metadata.is_file()) {
            File::open(on_host)?.take(MAX_TEXT_BYTES).read_to_end(&mut bytes)?;
        }
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Walks down one name at a time, keeping the folders that overlayfs would merge.
    fn find(self, path: &Path) -> Option<(PathBuf, Metadata)> {
        let mut merged: Vec<_> = self.0.iter().rev().map(Layer::tree).collect();
        let mut topmost = None;
        for name in path {
            topmost = None;
            for candidate in std::mem::take(&mut merged).into_iter().map(|dir| dir.join(name)) {
                let Ok(metadata) = fs::symlink_metadata(&candidate) else { continue };
                let is_dir = metadata.is_dir();
                let hides_the_rest = !is_dir || is_opaque(&candidate);
                // The only devices in a layer are whiteouts.
                if topmost.is_none() && !metadata.file_type().is_char_device() {
                    topmost = Some((candidate.clone(), metadata));
                }
                merged.extend(is_dir.then_some(candidate));
                if hides_the_rest {
                    break;
                }
            }
        }
        topmost
    }
}

fn is_opaque(dir: &Path) -> bool {
    let mut value = [0];
    rustix::fs::lgetxattr(dir, OPAQUE_XATTR, &mut value).is_ok() && value == *b"y"
}
