//! Carries out a Dockerfile's steps, one after the other.
//!
//! It blocks: call it from a thread that may.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use hearth_protocol::guest::{ExitCode, Process, User};
use strum::VariantArray;

use crate::context::Context;
use crate::copy::{self, Destination};
use crate::dockerfile::{self, Action, Words};
use crate::layer::{Layer, LayerStore, Stack};
use crate::{Base, Bases, BuildError, paths};

/// Docker's limit too. The names of more would not fit in one overlay's mount options.
const MAX_LAYERS: usize = 127;
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

#[derive(Debug)]
pub struct Image {
    /// Bottom first.
    pub layers: Vec<Layer>,
    pub app: Process,
}

/// Runs the command of a `RUN` step in a throwaway guest.
pub trait Runner {
    /// Part of each step's cache key, since engines need not give the same result.
    fn engine(&self) -> String;

    /// Adds a line to the build's log.
    fn say(&self, line: String);

    /// Puts what `process` wrote over `layers` into `store`.
    fn run(
        &self,
        layers: &[Layer],
        process: Process,
        store: &LayerStore,
    ) -> Result<Layer, RunError>;
}

#[derive(Debug, thiserror::Error)]
pub enum RunError {
    #[error("it exited with code {code}. Its output ends:\n{output}")]
    Exited { code: ExitCode, output: String },
    #[error("{0:#}")]
    Other(anyhow::Error),
}

pub fn build(
    zip: File,
    bases: &Bases,
    store: &LayerStore,
    runner: &dyn Runner,
) -> Result<Image, BuildError> {
    let (context, text) = Context::open(zip)?;
    let dockerfile = dockerfile::parse(&text)?;
    let mut stage = Stage {
        context,
        bases,
        store,
        runner,
        escape: dockerfile.escape,
        layers: Vec::new(),
        env: BTreeMap::from([("PATH".into(), DEFAULT_PATH.into())]),
        workdir: PathBuf::from("/"),
        user: "0".into(),
        entrypoint: Vec::new(),
        cmd: Vec::new(),
    };
    let count = dockerfile.steps.len();
    for (step, number) in dockerfile.steps.into_iter().zip(1..) {
        runner.say(format!("Step {number}/{count}: {}", step.origin.text));
        stage.apply(step.action).map_err(|cause| step.origin.failed(cause))?;
    }
    stage.finish().map_err(|cause| BuildError::Dockerfile(format!("{cause:#}")))
}

struct Stage<'a> {
    context: Context,
    bases: &'a Bases,
    store: &'a LayerStore,
    runner: &'a dyn Runner,
    escape: char,
    layers: Vec<Layer>,
    env: BTreeMap<String, String>,
    workdir: PathBuf,
    user: String,
    entrypoint: Vec<String>,
    cmd: Vec<String>,
}

impl Stage<'_> {
    fn apply(&mut self, action: Action) -> Result<()> {
        let words = Words { escape: self.escape, variables: &self.env };
        match action {
            Action::From(image) => self.from(&words.expand(&image)?)?,
            Action::Run(argv) => self.run(argv)?,
            Action::Copy { sources, destination } => {
                let sources = sources.iter().map(|source| words.expand(source));
                self.copy(&sources.collect::<Result<Vec<_>>>()?, &words.expand(&destination)?)?;
            }
            Action::Env(text) => self.env.extend(words.assignments(&text)?),
            Action::Workdir(path) => self.enter(&words.expand(&path)?)?,
            Action::User(user) => self.user = words.expand(&user)?,
            Action::Cmd(argv) => self.cmd = argv,
            Action::Entrypoint(argv) => self.entrypoint = argv,
            Action::Describe => {}
        }
        ensure!(self.layers.len() <= MAX_LAYERS, "an image may have {MAX_LAYERS} layers at most");
        Ok(())
    }

    fn from(&mut self, image: &str) -> Result<()> {
        if image == "scratch" {
            // Engines need a layer to stand on, if only an empty one.
            self.layers.push(self.store.unpack(std::io::empty())?);
            return Ok(());
        }
        let base = Base::from_reference(image).with_context(|| {
            let known: Vec<_> = Base::VARIANTS.iter().map(|base| base.reference()).collect();
            format!("registries are not supported; start from {} or scratch", known.join(", "))
        })?;
        self.layers.push(self.bases.layer(base)?);
        self.env.insert("LANG".into(), "C.UTF-8".into());
        Ok(())
    }

    fn run(&mut self, argv: Vec<String>) -> Result<()> {
        let process = self.process(argv)?;
        let below: Vec<_> = self.layers.iter().map(Layer::id).collect();
        let key = blake3::hash(&serde_json::to_vec(&(self.runner.engine(), below, &process))?);
        let layer = match self.store.recall(key) {
            Some(layer) => {
                self.runner.say("Cached".into());
                layer
            }
            None => {
                let layer = self.runner.run(&self.layers, process, self.store)?;
                self.store.remember(key, &layer)?;
                layer
            }
        };
        self.push(layer);
        Ok(())
    }

    fn copy(&mut self, sources: &[String], destination: &str) -> Result<()> {
        let destination = Destination {
            path: paths::clean(self.workdir.join(destination)),
            is_folder: matches!(destination.rsplit('/').next(), Some("" | "." | "..")),
        };
        let below = Stack(&self.layers);
        let layer = copy::copy(&mut self.context, sources, &destination, below, self.store)?;
        self.push(layer);
        Ok(())
    }

    fn enter(&mut self, path: &str) -> Result<()> {
        self.workdir = Path::new("/").join(paths::clean(self.workdir.join(path)));
        let made = copy::make_dir(&self.workdir, &self.user()?, Stack(&self.layers), self.store)?;
        made.into_iter().for_each(|layer| self.push(layer));
        Ok(())
    }

    /// overlayfs refuses a layer twice in one stack. The upper use hides the lower one wholly.
    fn push(&mut self, layer: Layer) {
        self.layers.retain(|lower| *lower != layer);
        self.layers.push(layer);
    }

    fn finish(self) -> Result<Image> {
        let argv = [self.entrypoint.as_slice(), &self.cmd].concat();
        ensure!(!argv.is_empty(), "it has no CMD or ENTRYPOINT, so there is no app to start");
        Ok(Image { app: self.process(argv)?, layers: self.layers })
    }

    fn process(&self, argv: Vec<String>) -> Result<Process> {
        let workdir = self.workdir.to_string_lossy().into_owned();
        Ok(Process { argv, env: self.env.clone(), workdir, user: self.user()? })
    }

    fn user(&self) -> Result<User> {
        let stack = Stack(&self.layers);
        let (passwd, group) = (stack.text("/etc/passwd")?, stack.text("/etc/group")?);
        User::resolve(&self.user, &passwd, &group).context("resolving USER")
    }
}
