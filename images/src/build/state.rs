//! An image as far as it has been built.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hearth_protocol::guest::{Process, User};

use super::{Image, Site};
use crate::layer::{Draft, Key, Stack};
use crate::tree::{Attributes, Tree};
use crate::{Config, Layer, paths};

/// Docker's limit too.
pub const MAX_LAYERS: usize = 127;
/// Far above any real `/etc/passwd`.
const MAX_ACCOUNTS_MIB: u64 = 16;

#[derive(Clone)]
pub(super) struct State {
    /// Bottom first. None is empty, or there twice.
    pub(super) layers: Vec<Layer>,
    pub(super) config: Config,
    /// Those of `ENV` and of `ARG`.
    pub(super) variables: BTreeMap<String, String>,
    /// Stands for all steps so far. Even a `RUN` that wrote nothing may have changed a cache mount,
    /// or be there to make the later ones run again.
    pub(super) lineage: Key,
}

impl State {
    pub(super) fn of((config, layers): (Config, Vec<Layer>), site: &Site) -> Result<Self> {
        let config = config.completed();
        let (variables, lineage) = (config.env.0.clone(), Key::of("start", ()));
        let mut state = Self { layers: Vec::new(), config, variables, lineage };
        layers.into_iter().try_for_each(|layer| state.push(layer, site)).map(|()| state)
    }

    pub(super) fn push(&mut self, layer: Layer, site: &Site) -> Result<()> {
        let notes = layer.notes();
        for what in notes.omissions.0 {
            site.runner.say(format!("Not preserved: {what}"));
        }
        notes.attributes.0.iter().for_each(|what| site.say_if_lost(what));
        self.lineage = Key::of("layer", (self.lineage, &layer));
        if !layer.is_empty()? {
            // overlayfs refuses a layer twice in one stack. The upper use hides the lower wholly.
            self.layers.retain(|lower| *lower != layer);
            self.layers.push(layer);
        }
        ensure!(self.layers.len() <= MAX_LAYERS, "an image may have {MAX_LAYERS} layers at most");
        Ok(())
    }

    /// Where a path leads from the working folder, by its text alone.
    pub(super) fn locate(&self, path: &str) -> PathBuf {
        paths::clean(Path::new(&self.config.working_dir).join(path))
    }

    /// Makes a folder unless it is there. `owner` is a user, as `USER` takes one.
    pub(super) fn make_dir(&mut self, path: &Path, owner: &str, site: &Site) -> Result<()> {
        if Stack::of(&self.layers).is_dir(path)? {
            return Ok(());
        }
        let (uid, gid) = self.owner(owner)?;
        let key = Key::of("folder", (&self.layers, path.as_os_str(), uid, gid));
        let layer = site.store.once(key, || {
            let mut draft = Draft::new(&site.store, &self.layers)?;
            draft.missing_folders = Attributes { uid, gid, ..Attributes::new(0o755) };
            draft.make_dirs(path)?;
            draft.commit()
        })?;
        self.push(layer, site)
    }

    /// For files. Unlike with `USER`, a number alone stands for the group too.
    pub(super) fn owner(&self, spec: &str) -> Result<(u32, u32)> {
        match spec.parse() {
            Ok(number) => Ok((number, number)),
            Err(_) => self.user(spec).map(|user| (user.uid, user.gid)),
        }
    }

    /// Also makes sure that there is a layer for a guest to stand on, and a folder to start in.
    pub(super) fn process(&mut self, argv: Vec<String>, site: &Site) -> Result<Process> {
        let workdir = self.locate("");
        self.make_dir(&workdir, "0", site)?;
        if self.layers.is_empty() {
            self.layers.push(site.store.unpack(std::io::empty())?);
        }
        Ok(Process {
            argv,
            env: self.config.env.0.clone(),
            workdir: format!("/{}", workdir.display()),
            user: self.user(&self.config.user).context("resolving USER")?,
        })
    }

    pub(super) fn finish(mut self, site: &Site) -> Result<Image> {
        let argv = [self.config.entrypoint.as_slice(), &self.config.cmd].concat();
        ensure!(!argv.is_empty(), "it has no CMD or ENTRYPOINT, so there is no app to start");
        // Docker makes them when it starts a container.
        for volume in self.config.volumes.clone().keys() {
            let path = paths::clean(volume);
            if Stack::of(&self.layers).follow(&path)?.is_none() {
                self.make_dir(&path, "0", site)?;
            }
        }
        Ok(Image { app: self.process(argv, site)?, layers: self.layers, config: self.config })
    }

    fn user(&self, spec: &str) -> Result<User> {
        let text = |path: &str| {
            let file = Stack::of(&self.layers).file(path.as_ref())?;
            let bytes =
                file.map(|it| it.bytes(MAX_ACCOUNTS_MIB)).transpose().context(path.to_owned())?;
            anyhow::Ok(String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned())
        };
        Ok(User::resolve(spec, &text("/etc/passwd")?, &text("/etc/group")?)?)
    }
}
