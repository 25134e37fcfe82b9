//! A stage that is being built. `run`, `transfer` and `settings` hold its instructions.

use std::rc::Rc;

use anyhow::{Context, Result, ensure};

use super::Site;
use super::stages::Stages;
use super::state::State;
use crate::copy::Selector;
use crate::dockerfile::{self, Action, Words};
use crate::layer::Key;
use crate::tree::Tree;
use crate::{Ignore, Layer};

pub(super) struct Stage<'a> {
    pub(super) stages: &'a Stages<'a>,
    pub(super) site: &'a Site<'a>,
    pub(super) state: State,
    /// An `ENTRYPOINT` clears a `CMD` that was only inherited.
    pub(super) has_own_cmd: bool,
    index: usize,
}

impl<'a> Stage<'a> {
    /// Carries out what the base's `ONBUILD`s left.
    pub(super) fn begin(stages: &'a Stages, index: usize, mut state: State) -> Result<Self> {
        let triggers = std::mem::take(&mut state.config.on_build);
        let mut stage = Self { stages, site: stages.site, state, has_own_cmd: false, index };
        for trigger in triggers {
            let step = format!("ONBUILD {}", trigger.lines().next().unwrap_or_default());
            stage.site.runner.say(step.clone());
            let action = dockerfile::parse_trigger(&trigger, stage.words().escape);
            action.and_then(|action| stage.apply(&action)).context(step)?;
        }
        Ok(stage)
    }

    pub(super) fn apply(&mut self, action: &Action) -> Result<()> {
        match action {
            Action::Arg(arguments) => self.stages.declare(arguments, &mut self.state.variables),
            Action::Run(run) => self.run(run),
            Action::Transfer(transfer) => self.transfer(transfer),
            Action::Set(setting) => self.set(setting),
            Action::Workdir(path) => {
                let path = self.words().expand(path)?;
                ensure!(!path.is_empty(), "the folder's name is empty");
                let (path, user) = (self.state.locate(&path), self.state.config.user.clone());
                self.state.config.working_dir = format!("/{}", path.display());
                self.state.make_dir(&path, &user, self.site)
            }
        }
    }

    pub(super) fn words(&self) -> Words<'_> {
        self.stages.words(&self.state.variables)
    }

    /// The stage or image that a `from` names.
    pub(super) fn source(&self, name: &str) -> Result<Rc<State>> {
        self.stages.source(name, self.index)
    }

    pub(super) fn selector<'t>(&'t self, tree: &'t dyn Tree, tree_name: &'t str) -> Selector<'t> {
        Selector {
            tree,
            tree_name,
            excludes: Ignore::default(),
            allowance: &self.site.store.allowance,
        }
    }

    pub(super) fn context(&self) -> Selector<'_> {
        self.selector(self.stages.context, "the zip, or .dockerignore excludes it")
    }

    /// Adds the step's layer, which `make` has to give only if the cache cannot.
    pub(super) fn add_layer(
        &mut self,
        key: Key,
        make: impl FnOnce(&Self) -> Result<Layer>,
    ) -> Result<Layer> {
        let mut is_cached = true;
        let layer = self.site.store.once_unless(self.stages.options.no_cache, key, || {
            is_cached = false;
            make(self)
        })?;
        if is_cached {
            self.site.runner.say("Cached".into());
        }
        self.state.push(layer.clone(), self.site).map(|()| layer)
    }
}
