//! The build context: a zip, read in place. Nothing of it is unpacked but what a step takes.

mod files;
mod ignore;
mod index;

use std::ffi::OsString;
use std::fs::File;
use std::io::BufReader;
use std::ops::Bound::{Excluded, Unbounded};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context as _, Result, anyhow, ensure};
use parking_lot::Mutex;
use zip::ZipArchive;

pub use self::files::BuildFiles;
pub use self::ignore::Ignore;
pub(crate) use self::ignore::glob;
use self::index::{Index, Item};
use crate::tree::{Attributes, Content, Entry, Kind, Place, Tree, Zip};
use crate::{BuildError, Limits};

/// The kernel's own limit.
const MAX_LINK_BYTES: u64 = 4095;

pub(crate) struct Context {
    zip: Zip,
    items: Index,
}

impl Context {
    pub(crate) fn open(zip: File, dockerfile: Option<&str>, limits: &Limits) -> Result<Self> {
        let zip = ZipArchive::new(BufReader::new(zip))?;
        Ok(Self { items: index::read(&zip, dockerfile, limits)?, zip: Arc::new(Mutex::new(zip)) })
    }

    /// Returns the Dockerfile's name and text, and from then on hides what `.dockerignore` says.
    pub(crate) fn take_dockerfile(
        &mut self,
        asked: Option<&str>,
    ) -> Result<Option<(String, String)>, BuildError> {
        let names = |dir: &Path| {
            Ok(self.children(&self.resolve(dir)?)?.into_iter().map(|(name, _)| name).collect())
        };
        let Some(files) = BuildFiles::find(asked, names).map_err(BuildError::Archive)? else {
            return Ok(None);
        };
        let name = files.dockerfile.display().to_string();
        let text = self.text(&files.dockerfile).map_err(|cause| BuildError::at(&name, cause))?;
        if let Some(path) = files.ignore {
            let ignore = self.text(&path).and_then(|text| Ignore::parse(&text));
            let ignore = ignore.map_err(|cause| BuildError::at(path.display(), cause))?;
            index::remove_ignored(&mut self.items, &ignore);
        }
        Ok(Some((name, text)))
    }

    fn text(&self, path: &Path) -> Result<String> {
        let bytes = self.file(path)?.context("it is not a file")?.bytes(1)?;
        String::from_utf8(bytes).map_err(|error| {
            let before = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            anyhow!("line {} is not UTF-8 text", before.split(|&byte| byte == b'\n').count())
        })
    }

    fn describe(&self, item: &Item) -> Result<Entry> {
        let content =
            |number| Content { size: item.size, place: Place::Zip(Arc::clone(&self.zip), number) };
        let kind = match item.kind {
            index::Kind::Dir => Kind::Dir,
            index::Kind::File(number) => Kind::File(content(number)),
            index::Kind::Symlink(number) => {
                ensure!(item.size <= MAX_LINK_BYTES, "a link's target is {} bytes long", item.size);
                Kind::Symlink(OsString::from_vec(content(number).bytes(1)?).into())
            }
        };
        Ok(Entry { kind, attributes: Attributes::plain(item.mode, item.mtime) })
    }
}

impl Tree for Context {
    fn entry(&self, path: &Path) -> Result<Option<Entry>> {
        self.items.get(path).map(|item| self.describe(item)).transpose()
    }

    fn children(&self, dir: &Path) -> Result<Vec<(OsString, Entry)>> {
        let (mut children, mut after) = (Vec::new(), dir.as_os_str().to_owned());
        while let Some((path, item)) =
            self.items.range::<Path, _>((Excluded(Path::new(&after)), Unbounded)).next()
            && let Some(name) = path.file_name().filter(|_| path.parent() == Some(dir))
        {
            children.push((name.to_owned(), self.describe(item)?));
            // This sorts after all that is inside the child, and before the next one.
            path.as_os_str().clone_into(&mut after);
            after.push("\0");
        }
        Ok(children)
    }
}
