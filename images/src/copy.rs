//! The layers that the host makes itself: `COPY`, and the folder of a `WORKDIR`.

use std::collections::HashSet;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use hearth_protocol::Timestamp;
use hearth_protocol::guest::User;

use crate::context::{Context, Item, Kind};
use crate::layer::{Attributes, Layer, LayerStore, LayerWriter, Node, Stack, Times};

pub(crate) struct Destination {
    pub(crate) path: PathBuf,
    /// It was written with a slash at the end, so it is a folder even if there is none yet.
    pub(crate) is_folder: bool,
}

pub(crate) fn copy(
    context: &mut Context,
    sources: &[String],
    destination: &Destination,
    below: Stack,
    store: &LayerStore,
) -> Result<Layer> {
    let mut matches = Vec::new();
    for source in sources {
        matches.extend(context.matches(source)?);
    }
    let mut layer = NewLayer::new(below, store, (0, 0))?;
    let target = below.resolve(&destination.path)?;
    let into_folder = destination.is_folder || is_dir(below, &target);
    ensure!(into_folder || matches.len() <= 1, "for several sources, end the destination with /");

    for source in matches {
        let missing = || format!("{source:?} is not in the zip, or .dockerignore excludes it");
        let (path, item) = context.follow(&source)?.with_context(missing)?;
        if item.kind == Kind::Dir {
            layer.ensure_dir(&target)?;
            for (relative, item) in context.below(&path) {
                layer.add(context, &target.join(relative), item)?;
            }
        } else {
            let name = source.file_name().filter(|_| into_folder);
            layer.add(context, &name.map_or(target.clone(), |name| target.join(name)), item)?;
        }
    }
    layer.writer.commit()
}

/// A layer that makes the folder, or `None` if it is there.
pub(crate) fn make_dir(
    path: &Path,
    owner: &User,
    below: Stack,
    store: &LayerStore,
) -> Result<Option<Layer>> {
    let path = below.resolve(path)?;
    if is_dir(below, &path) {
        return Ok(None);
    }
    let mut layer = NewLayer::new(below, store, (owner.uid, owner.gid))?;
    layer.ensure_dir(&path)?;
    layer.writer.commit().map(Some)
}

fn is_dir(stack: Stack, path: &Path) -> bool {
    path.as_os_str().is_empty() || stack.metadata(path).is_some_and(|it| it.is_dir())
}

struct NewLayer<'a> {
    below: Stack<'a>,
    writer: LayerWriter<'a>,
    owner: (u32, u32),
    dirs: HashSet<PathBuf>,
}

impl<'a> NewLayer<'a> {
    fn new(below: Stack<'a>, store: &'a LayerStore, owner: (u32, u32)) -> Result<Self> {
        let writer = LayerWriter::new(store, Times::DoNotCount)?;
        Ok(Self { below, writer, owner, dirs: HashSet::from([PathBuf::new()]) })
    }

    /// Links in the image are followed up to the last name, so `/bin/x` lands in `/usr/bin`.
    fn add(&mut self, context: &mut Context, path: &Path, item: Item) -> Result<()> {
        let attributes = self.attributes(item.mode, item.mtime);
        let mut content;
        let node = match item.kind {
            Kind::Dir => {
                let path = self.below.resolve(path)?;
                self.ensure_dir(&path)?;
                let is_root = path.as_os_str().is_empty();
                return if is_root {
                    Ok(())
                } else {
                    self.writer.add(&path, Node::Dir, &attributes)
                };
            }
            Kind::Symlink(entry) => Node::Symlink(context.link_target(entry)?),
            Kind::File(entry) => {
                content = context.content(entry)?;
                Node::File(&mut content)
            }
        };
        let (parent, name) = path.parent().zip(path.file_name()).context("/ is a folder")?;
        let parent = self.below.resolve(parent)?;
        self.ensure_dir(&parent)?;
        let path = parent.join(name);
        ensure!(!is_dir(self.below, &path), "/{} is a folder in the image", path.display());
        self.writer.add(&path, node, &attributes)
    }

    /// The topmost layer sets a folder's owner and mode, so an existing one's are repeated here.
    fn ensure_dir(&mut self, path: &Path) -> Result<()> {
        let missing: Vec<_> = path.ancestors().take_while(|it| !self.dirs.contains(*it)).collect();
        for dir in missing.into_iter().rev() {
            let attributes = match self.below.metadata(dir) {
                Some(existing) => {
                    ensure!(existing.is_dir(), "/{} is not a folder in the image", dir.display());
                    attributes_of(&existing)
                }
                None => self.attributes(0o755, Timestamp::now().millis() / 1000),
            };
            self.writer.add(dir, Node::Dir, &attributes)?;
            self.dirs.insert(dir.to_owned());
        }
        Ok(())
    }

    fn attributes(&self, mode: u32, mtime: i64) -> Attributes {
        Attributes { mode, uid: self.owner.0, gid: self.owner.1, mtime, xattrs: Vec::new() }
    }
}

fn attributes_of(metadata: &Metadata) -> Attributes {
    Attributes {
        mode: metadata.mode() & 0o7777,
        uid: metadata.uid(),
        gid: metadata.gid(),
        mtime: metadata.mtime(),
        xattrs: Vec::new(),
    }
}
