//! Templates: what a build leaves on this host, and each launch starts from.
//!
//! ```text
//! templates/<build>/template.json   written last; a folder without it is swept away
//! templates/<build>/snapshot/       the engine's files
//! layers/<account>/                 the layers that the account's builds made
//! ```

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use fs_err as fs;
use hearth_images::{Bases, Config, LayerId, LayerStore};
use hearth_protocol::api::Hooks;
use hearth_protocol::guest::Start;
use hearth_protocol::{AccountId, BuildId};
use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

use crate::capacity::Size;
use crate::durable;
use crate::engine::{Machine, Snapshot};

const MANIFEST: &str = "template.json";
const SNAPSHOT: &str = "snapshot";

pub(crate) struct Template {
    pub(crate) build: BuildId,
    pub(crate) machine: Machine,
    pub(crate) config: Config,
    pub(crate) start: Start,
    pub(crate) hooks: Hooks,
    pub(crate) snapshot: Snapshot,
}

#[derive(Serialize, Deserialize)]
struct Manifest {
    account: AccountId,
    layers: Vec<LayerId>,
    /// With the layers, all of the image that the snapshot was made from.
    config: Config,
    /// How its app was started, as it is again after a stop.
    start: Start,
    size: Size,
    hooks: Hooks,
}

pub(crate) struct Templates {
    dir: PathBuf,
    layers_dir: PathBuf,
    pub(crate) bases: Bases,
    known: RwLock<HashMap<BuildId, Arc<Template>>>,
}

impl Templates {
    /// Blocks. Fails if a template is damaged: going on without it would lose its microVMs.
    pub(crate) fn open(agent_dir: &Path, bases: Bases) -> Result<Self> {
        let (dir, layers_dir) = (agent_dir.join("templates"), agent_dir.join("layers"));
        fs::create_dir_all(&dir)?;
        fs::create_dir_all(&layers_dir)?;
        for account in fs::read_dir(&layers_dir)? {
            LayerStore::at(account?.path()).sweep()?;
        }
        let templates = Self { dir, layers_dir, bases, known: RwLock::default() };
        for entry in fs::read_dir(&templates.dir)? {
            let entry = entry?;
            match durable::read_json(&entry.path().join(MANIFEST))? {
                Some(manifest) => {
                    templates.adopt(entry.file_name().to_string_lossy().parse()?, manifest)?
                }
                None => fs::remove_dir_all(entry.path())?,
            }
        }
        Ok(templates)
    }

    pub(crate) fn layers_of(&self, account: AccountId) -> LayerStore {
        LayerStore::at(self.layers_dir.join(account.to_string()))
    }

    pub(crate) fn get(&self, build: BuildId) -> Option<Arc<Template>> {
        self.known.read().get(&build).cloned()
    }

    pub(crate) fn builds(&self) -> Vec<BuildId> {
        self.known.read().keys().copied().collect()
    }

    /// Makes the folder for a build's snapshot. [`Self::publish`] or [`Self::discard`] must follow.
    pub(crate) fn begin(&self, build: BuildId) -> Result<PathBuf> {
        let snapshot = self.dir_of(build).join(SNAPSHOT);
        fs::create_dir_all(&snapshot)?;
        Ok(snapshot)
    }

    /// Blocks.
    pub(crate) fn publish(&self, account: AccountId, template: Arc<Template>) -> Result<()> {
        let Template { build, machine, config, start, hooks, .. } = &*template;
        let layers = machine.layers.iter().map(|layer| layer.id()).collect();
        let (config, start) = (config.clone(), start.clone());
        let manifest =
            Manifest { account, layers, config, start, size: machine.size, hooks: *hooks };
        durable::write_json(&self.dir_of(*build).join(MANIFEST), &manifest)?;
        durable::sync(&self.dir)?;
        self.known.write().insert(*build, template);
        Ok(())
    }

    /// Blocks.
    pub(crate) fn discard(&self, build: BuildId) -> Result<()> {
        self.known.write().remove(&build);
        let manifest = self.dir_of(build).join(MANIFEST);
        if manifest.exists() {
            durable::remove(&manifest)?;
        }
        Ok(durable::clear(&self.dir_of(build))?)
    }

    fn adopt(
        &self,
        build: BuildId,
        Manifest { account, layers, config, start, size, hooks }: Manifest,
    ) -> Result<()> {
        let find = |id| {
            let layer = self.layers_of(account).find(id).or_else(|| self.bases.layers().find(id));
            layer.with_context(|| {
                format!("build {build} rests on layer {id}, which is in neither the data folder nor the runtime files; restore them")
            })
        };
        let machine =
            Machine { layers: layers.into_iter().map(find).collect::<Result<_>>()?, size };
        let snapshot = Snapshot::of_image(&self.dir_of(build).join(SNAPSHOT));
        self.known
            .write()
            .insert(build, Arc::new(Template { build, machine, config, start, hooks, snapshot }));
        Ok(())
    }

    fn dir_of(&self, build: BuildId) -> PathBuf {
        self.dir.join(build.to_string())
    }
}
