//! One Dockerfile's stages, and the images and arguments that they share.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;

use anyhow::{Context as _, Result, ensure};
use hearth_protocol::api::BuildOptions;

use super::Site;
use super::stage::Stage;
use super::state::State;
use crate::BuildError;
use crate::context::Context;
use crate::dockerfile::{Action, Budget, Dockerfile, Origin, Words};
use crate::oci::{ARCHITECTURE, OS};

pub(super) struct Stages<'a> {
    pub(super) site: &'a Site<'a>,
    pub(super) context: &'a Context,
    pub(super) options: &'a BuildOptions,
    dockerfile: &'a Dockerfile,
    target: usize,
    /// The automatic arguments, and those declared before the first `FROM`.
    globals: BTreeMap<String, String>,
    budget: Budget,
    built: RefCell<HashMap<usize, Rc<State>>>,
    /// So that a tag means one image throughout.
    pulled: RefCell<HashMap<String, Rc<State>>>,
    emptied_caches: RefCell<HashSet<String>>,
}

impl<'a> Stages<'a> {
    pub(super) fn new(
        site: &'a Site,
        context: &'a Context,
        options: &'a BuildOptions,
        dockerfile: &'a Dockerfile,
    ) -> Result<Self> {
        let count = dockerfile.stages.len();
        let target = options.target.as_ref().map_or(Ok(count - 1), |name| {
            dockerfile.stage_named(name, count).with_context(|| format!("it has no stage {name:?}"))
        })?;
        let target_name = dockerfile.stages[target].name.as_deref().unwrap_or("default");
        let mut globals = automatic_arguments(target_name);
        for (name, value) in &mut globals {
            options.arguments.get(name).inspect(|given| value.clone_from(given));
        }
        let (budget, built, pulled, emptied_caches) = Default::default();
        let mut stages = Self {
            site,
            context,
            options,
            dockerfile,
            target,
            globals,
            budget,
            built,
            pulled,
            emptied_caches,
        };
        for step in &dockerfile.arguments {
            let Action::Arg(arguments) = &step.action else { continue };
            let mut globals = stages.globals.clone();
            stages.at(&step.origin, || stages.declare(arguments, &mut globals))?;
            stages.globals = globals;
        }
        Ok(stages)
    }

    pub(super) fn target(self) -> Result<State> {
        self.stage(self.target).map(Rc::unwrap_or_clone)
    }

    pub(super) fn words(&'a self, variables: &'a BTreeMap<String, String>) -> Words<'a> {
        Words { escape: self.dockerfile.escape, variables, budget: &self.budget }
    }

    /// A build without the cache empties each cache mount, the first time that it meets it.
    pub(super) fn must_empty(&self, cache: &str) -> bool {
        self.options.no_cache && self.emptied_caches.borrow_mut().insert(cache.into())
    }

    /// Carries out an `ARG`.
    pub(super) fn declare(
        &self,
        arguments: &[(String, Option<String>)],
        variables: &mut BTreeMap<String, String>,
    ) -> Result<()> {
        for (name, default) in arguments {
            let words = self.words(variables);
            let name = words.expand(name)?;
            ensure!(!name.is_empty(), "an argument has no name");
            let value = match (self.options.arguments.get(&name), default) {
                (Some(given), _) => Some(given.clone()),
                (None, Some(default)) => Some(words.expand(default)?),
                (None, None) => self.globals.get(&name).cloned(),
            };
            variables.extend(value.map(|value| (name, value)));
        }
        Ok(())
    }

    /// What `--from` names in the stage of that `index`: an earlier stage, or else an image.
    pub(super) fn source(&self, name: &str, index: usize) -> Result<Rc<State>> {
        let count = self.dockerfile.stages.len();
        let named = |count| self.dockerfile.stage_named(name, count);
        let Some(stage) = name.parse().ok().or_else(|| named(index)).or_else(|| named(count))
        else {
            return self.image(name);
        };
        ensure!(stage < index, "the stage {name} does not come before this one");
        self.stage(stage)
    }

    /// Does the work of one step, and blames its line for a failure.
    fn at<T>(&self, origin: &Origin, work: impl FnOnce() -> Result<T>) -> Result<T, BuildError> {
        let (Origin { number, text, .. }, count) = (origin, self.dockerfile.step_count);
        self.site.runner.say(format!("Step {number}/{count}: {text}"));
        let done = self.site.store.allowance.check().and_then(|()| work());
        done.map_err(|cause| BuildError::at(origin, cause))
    }

    fn stage(&self, index: usize) -> Result<Rc<State>> {
        if let Some(built) = self.built.borrow().get(&index) {
            return Ok(Rc::clone(built));
        }
        let written = &self.dockerfile.stages[index];
        let words = self.words(&self.globals);
        let base =
            words.expand(&written.base).map_err(|cause| BuildError::at(&written.origin, cause))?;
        let parent =
            self.dockerfile.stage_named(&base, index).map(|it| self.stage(it)).transpose()?;
        let mut stage = self.at(&written.origin, || {
            words
                .expand_flag(written.platform.as_ref())?
                .map_or(Ok(()), |it| check_platform(&it))?;
            let base = parent.map_or_else(|| self.image(&base), Ok)?;
            Stage::begin(self, index, Rc::unwrap_or_clone(base))
        })?;
        for step in &written.steps {
            self.at(&step.origin, || stage.apply(&step.action))?;
        }
        let state = Rc::new(stage.state);
        self.built.borrow_mut().insert(index, Rc::clone(&state));
        Ok(state)
    }

    fn image(&self, reference: &str) -> Result<Rc<State>> {
        ensure!(!reference.is_empty(), "the image's name is empty");
        if let Some(pulled) = self.pulled.borrow().get(reference) {
            return Ok(Rc::clone(pulled));
        }
        let state = Rc::new(self.site.image(reference)?);
        self.pulled.borrow_mut().insert(reference.into(), Rc::clone(&state));
        Ok(state)
    }
}

fn automatic_arguments(target_stage: &str) -> BTreeMap<String, String> {
    let platform = format!("{OS}/{ARCHITECTURE}");
    let parts = [
        ("PLATFORM", &*platform),
        ("OS", OS),
        ("ARCH", ARCHITECTURE),
        ("VARIANT", ""),
        ("OSVERSION", ""),
    ];
    let both = ["BUILD", "TARGET"]
        .into_iter()
        .flat_map(|side| parts.map(|(part, value)| (format!("{side}{part}"), value.into())));
    both.chain([("TARGETSTAGE".into(), target_stage.into())]).collect()
}

fn check_platform(platform: &str) -> Result<()> {
    let lower = platform.to_lowercase();
    let is_ours = |part| [OS, ARCHITECTURE, "x86_64", "x86-64", "v1"].contains(&part);
    ensure!(
        lower.split('/').all(is_ours),
        "this host builds for {OS}/{ARCHITECTURE}, not for {platform}"
    );
    Ok(())
}
