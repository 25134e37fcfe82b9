//! Carries out a build. Stages are built when something needs them, and only then.

mod mounts;
mod run;
mod settings;
mod stage;
mod stages;
mod state;
mod transfer;

use std::fs::File;

use anyhow::{Result, bail};
use hearth_protocol::api::BuildOptions;
use hearth_protocol::guest::{ExitCode, Furnish, Process};
use strum::VariantArray;

use self::stages::Stages;
pub use self::state::MAX_LAYERS;
use self::state::State;
use crate::context::Context;
use crate::{
    Base, Bases, BuildError, BuildFiles, Config, Downloads, Layer, LayerStore, dockerfile, oci,
};

pub enum Artifact {
    /// With a Dockerfile, or with the files of an OCI layout or of `docker save`.
    Zip(File),
    InRegistry(String),
}

/// All that a build works with.
pub struct Site<'a> {
    pub bases: &'a Bases,
    /// The account's own.
    pub store: LayerStore,
    pub downloads: Downloads,
    pub runner: &'a dyn Runner,
}

#[derive(Debug)]
pub struct Image {
    /// Bottom first.
    pub layers: Vec<Layer>,
    pub config: Config,
    pub app: Process,
}

/// Runs the command of a `RUN` step in a throwaway guest.
pub trait Runner: Sync {
    /// Part of each step's cache key, since engines need not give the same result.
    fn engine(&self) -> String;

    /// Whether guests lose what gVisor's do: the extended attributes of the layers below, and the
    /// owner of a file that gets a hard link.
    fn is_lossy(&self) -> bool;

    /// Adds a line to the build's log.
    fn say(&self, line: String);

    fn run(&self, step: Step, store: &LayerStore) -> Result<Outcome>;
}

pub struct Step {
    /// The image's, and above them those that hold the mounts.
    pub layers: Vec<Layer>,
    pub furnish: Furnish,
    pub process: Process,
    pub has_network: bool,
    /// The names of the mounts whose changes are wanted, even if the command fails.
    pub caches: Vec<String>,
}

pub struct Outcome {
    /// What was written to each of the step's `caches`.
    pub caches: Vec<Layer>,
    /// What was written to the image; or the exit code, and the end of the output.
    pub changes: Result<Layer, (ExitCode, String)>,
}

pub fn build(artifact: Artifact, options: &BuildOptions, site: &Site) -> Result<Image, BuildError> {
    let finish = |place: &str, state: Result<State>| {
        state.and_then(|it| it.finish(site)).map_err(|cause| BuildError::at(place, cause))
    };
    let zip = match artifact {
        Artifact::InRegistry(reference) => return finish(&reference, site.image(&reference)),
        Artifact::Zip(zip) => zip,
    };
    let limits = &site.store.allowance.limits;
    let asked = options.dockerfile.as_deref();
    let mut context = Context::open(zip, asked, limits).map_err(BuildError::Archive)?;
    if let Some((name, text)) = context.take_dockerfile(asked)? {
        let dockerfile = dockerfile::parse(&name, &text)?;
        return finish(
            &name,
            Stages::new(site, &context, options, &dockerfile).and_then(Stages::target),
        );
    }
    match oci::load(&context, site).transpose().filter(|_| asked.is_none()) {
        Some(image) => finish("The saved image", image.and_then(|it| State::of(it, site))),
        None => Err(BuildError::NoDockerfile(asked.unwrap_or(BuildFiles::DOCKERFILE).into())),
    }
}

impl Site<'_> {
    fn say_if_lost(&self, what: &str) {
        if self.runner.is_lossy() {
            self.runner.say(format!("Not preserved in guests on {}: {what}", self.runner.engine()));
        }
    }

    /// `scratch`, a built-in base, or an image in a registry.
    fn image(&self, reference: &str) -> Result<State> {
        let mut config = Config::default();
        let image = match Base::from_reference(reference) {
            Some(base) => {
                config.env.0.insert("LANG".into(), "C.UTF-8".into());
                (config, vec![self.bases.layer(base)?])
            }
            None if reference == "scratch" => (config, Vec::new()),
            None if reference.starts_with(Base::REGISTRY) => {
                let known: Vec<_> = Base::VARIANTS.iter().map(|base| base.reference()).collect();
                bail!("the built-in bases are {}", known.join(", "))
            }
            None => oci::pull(reference, self)?,
        };
        State::of(image, self)
    }
}
