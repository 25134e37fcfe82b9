//! The build context: a zip, read in place. Nothing of it is unpacked but what `COPY` takes.

mod ignore;
mod index;

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use zip::ZipArchive;

pub use self::ignore::Ignore;
pub use self::index::DOCKERFILES;
use self::index::Index;
pub(crate) use self::index::{Item, Kind};
use crate::{BuildError, paths};

/// For a Dockerfile, a `.dockerignore` and the target of a link.
const MAX_TEXT_BYTES: u64 = 1 << 20;

pub(crate) struct Context {
    zip: ZipArchive<BufReader<File>>,
    items: Index,
}

impl Context {
    /// Returns the Dockerfile's text too, since `.dockerignore` may hide that file from `COPY`.
    pub(crate) fn open(zip: File) -> Result<(Self, String), BuildError> {
        let open = || {
            let zip = ZipArchive::new(BufReader::new(zip))?;
            let mut context = Self { items: index::read(&zip)?, zip };
            let dockerfile = DOCKERFILES.iter().find_map(|it| context.text(it).transpose());
            let ignore = Ignore::parse(&context.text(Ignore::FILE)?.unwrap_or_default())?;
            context.items.retain(|path, _| !ignore.excludes(path));
            index::add_missing_parents(&mut context.items)?;
            anyhow::Ok((context, dockerfile.transpose()?))
        };
        let (context, dockerfile) = open().map_err(BuildError::Archive)?;
        Ok((context, dockerfile.ok_or(BuildError::NoDockerfile)?))
    }

    /// The paths that one source of a `COPY` names; it may hold wildcards.
    pub(crate) fn matches(&self, source: &str) -> Result<Vec<PathBuf>> {
        let path = paths::clean(source);
        if !source.contains(['*', '?', '[']) {
            return Ok(vec![path]);
        }
        // To Docker, two stars in a source are no more than one.
        let pattern = ignore::glob(&path.to_string_lossy().replace("**", "*"))?.compile_matcher();
        let named = self.items.keys().filter(|path| path.file_name().is_some());
        Ok(named.filter(|path| pattern.is_match(path)).cloned().collect())
    }

    /// What `path` leads to, through any links.
    pub(crate) fn follow(&mut self, path: &Path) -> Result<Option<(PathBuf, Item)>> {
        let path = paths::resolve(path, |at| match self.items.get(at).copied() {
            Some(Item { kind: Kind::Symlink(entry), .. }) => self.link_target(entry).map(Some),
            _ => Ok(None),
        })?;
        Ok(self.items.get(&path).map(|&item| (path, item)))
    }

    /// All that is below a folder, relative to it, parents first.
    pub(crate) fn below(&self, dir: &Path) -> Vec<(PathBuf, Item)> {
        let following = self.items.range(dir.to_owned()..).skip(1);
        following
            .map_while(|(path, &item)| Some((path.strip_prefix(dir).ok()?.into(), item)))
            .collect()
    }

    pub(crate) fn content(&mut self, entry: usize) -> Result<impl Read> {
        Ok(self.zip.by_index(entry)?)
    }

    pub(crate) fn link_target(&mut self, entry: usize) -> Result<PathBuf> {
        Ok(self.read_text(entry)?.into())
    }

    fn text(&mut self, name: &str) -> Result<Option<String>> {
        let Some((_, Item { kind: Kind::File(entry), .. })) = self.follow(name.as_ref())? else {
            return Ok(None);
        };
        self.read_text(entry).map(Some).with_context(|| format!("reading {name}"))
    }

    fn read_text(&mut self, entry: usize) -> Result<String> {
        let mut bytes = Vec::new();
        self.content(entry)?.take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= MAX_TEXT_BYTES, "it is larger than 1 MiB");
        String::from_utf8(bytes).context("it is not UTF-8 text")
    }
}
