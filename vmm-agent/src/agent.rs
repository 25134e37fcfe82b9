//! The agent: wires one host's parts together, and takes the control plane's orders.

use std::collections::HashMap;
use std::num::NonZero;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use hearth_images::{Artifact, Limits, Routes};
use hearth_protocol::host::{self, Event, Host, Order, Placement, Refusal, Sequence, Uplink};
use hearth_protocol::{BuildId, SealKey};
use object_store::{GetResultPayload, ObjectStore, ObjectStoreExt};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, SetOnce};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::blocking::blocking;
use crate::build::Source;
use crate::capacity::Capacity;
use crate::cell::Cells;
use crate::journal::Journal;
use crate::lifecycle::{self, Instance, Instances, SavedStates};
use crate::network::Network;
use crate::pool::Pool;
use crate::proxy::Proxy;
use crate::template::{Template, Templates};
use crate::{AgentConfig, Certificates, EngineKind, Runtime, build};

pub struct AgentSetup {
    /// An absolute path that only this agent uses, and only root can enter.
    pub dir: PathBuf,
    pub config: AgentConfig,
    /// From [`listen_for_endpoints`](crate::listen_for_endpoints).
    pub listener: TcpListener,
    pub engine: EngineKind,
    pub runtime: Runtime,
    /// The program itself.
    pub guest_init: &'static [u8],
    pub seal_key: SealKey,
    /// Where build orders' zips are.
    pub artifacts: Arc<dyn ObjectStore>,
}

/// What the tasks of builds and microVMs share.
pub(crate) struct Services {
    pub(crate) engine: EngineKind,
    pub(crate) pool: Pool,
    pub(crate) capacity: Capacity,
    pub(crate) templates: Templates,
    pub(crate) saved: SavedStates,
    pub(crate) instances: Instances,
    pub(crate) journal: Arc<Journal>,
    pub(crate) seal_key: SealKey,
    pub(crate) uplink: SetOnce<Arc<dyn Uplink>>,
    pub(crate) build_turns: Semaphore,
    /// Children of forks load a few at a time, so that the admission of each counts the earlier ones.
    pub(crate) child_turns: Semaphore,
    /// Those that have not ended, each with what stops it.
    pub(crate) builds: Mutex<HashMap<BuildId, CancellationToken>>,
    pub(crate) build_limits: Limits,
    pub(crate) routes: Routes,
    /// Each of these winds up by itself once `stopping` is cancelled.
    pub(crate) tasks: TaskTracker,
    pub(crate) stopping: CancellationToken,
}

pub struct Agent {
    services: Arc<Services>,
    artifacts: Arc<dyn ObjectStore>,
    certificates: Certificates,
}

impl Agent {
    /// Clears away what a crash left, and takes on the microVMs that are suspended on disk.
    pub async fn start(setup: AgentSetup) -> Result<Self> {
        let AgentSetup { dir, config, listener, engine, runtime, guest_init, seal_key, artifacts } =
            setup;
        let network = Network::start(config.link_range, engine.attachment()).await?;
        let (services, certificates, suspended) = blocking(move || {
            fs_err::create_dir_all(&dir)?;
            let certificates = Certificates::open(&dir, config.domain.as_ref())?;
            let templates = Templates::open(&dir, runtime.bases())?;
            let driver = engine.start(&runtime, &dir.join("engine"), guest_init)?;
            let cells = Cells::open(dir.join("cells"))?;
            let (saved, suspended) = SavedStates::open(dir.join("microvms"))?;
            let cpus = std::thread::available_parallelism().map_or(1, NonZero::get);
            let services = Services {
                engine,
                pool: Pool::new(driver, network, cells),
                capacity: Capacity::new(&config),
                templates,
                saved,
                instances: Instances::default(),
                journal: Arc::default(),
                seal_key,
                uplink: SetOnce::new(),
                build_turns: Semaphore::new(cpus.max(2)),
                child_turns: Semaphore::new(cpus.max(2)),
                builds: Mutex::default(),
                build_limits: config.build_limits,
                routes: config.routes,
                tasks: TaskTracker::new(),
                stopping: CancellationToken::new(),
            };
            Ok((Arc::new(services), certificates, suspended))
        })
        .await?;

        let agent = Self { services, artifacts, certificates: certificates.clone() };
        let services = &agent.services;
        let microvms = suspended.iter().map(|manifest| manifest.spec.placement).collect();
        services.journal.record(Event::Inventory { microvms, builds: services.templates.builds() });
        // All before any, since a start that fails must not have woken a microVM.
        let templates = suspended.iter().map(|manifest| agent.template(manifest.spec.build));
        for (template, manifest) in
            templates.collect::<Result<Vec<_>, _>>()?.into_iter().zip(&suspended)
        {
            lifecycle::adopt(services, template, manifest);
        }

        let proxy = Arc::new(Proxy { services: Arc::clone(services), certificates });
        let shared = Arc::clone(services);
        services.tasks.spawn(services.stopping.clone().run_until_cancelled_owned(async move {
            let Services { pool, capacity, .. } = &*shared;
            tokio::join!(
                proxy.serve(listener),
                pool.keep_stocked(capacity),
                capacity.keep_measuring()
            );
        }));
        Ok(agent)
    }

    /// Until this is called, guests that ask for credentials wait.
    pub fn connect(&self, uplink: Arc<dyn Uplink>) {
        let _ = self.services.uplink.set(uplink);
    }

    pub fn certificates(&self) -> &Certificates {
        &self.certificates
    }

    /// Suspends every microVM to disk, and returns when no guest is left on the host.
    pub async fn stop(&self) -> Result<()> {
        self.services.stopping.cancel();
        self.services.tasks.close();
        self.services.tasks.wait().await;
        self.services.pool.close().await
    }

    /// Returns when the control plane has heard every event so far.
    pub async fn heard(&self) {
        self.services.journal.heard(self.services.journal.last()).await;
    }

    fn template(&self, build: BuildId) -> Result<Arc<Template>, Refusal> {
        let missing = || Refusal::Failed(format!("the snapshot of build {build} is missing"));
        self.services.templates.get(build).ok_or_else(missing)
    }

    fn instance(&self, placement: Placement) -> Result<Arc<Instance>, Refusal> {
        let instance = self.services.instances.read().get(&placement.microvm).cloned();
        instance.filter(|instance| instance.spec.placement == placement).ok_or(Refusal::Ended)
    }

    /// Once it is open, no later change to the zip or the microVM matters to the build.
    async fn open(&self, artifact: &host::Artifact) -> Result<Source, Refusal> {
        let artifact = match artifact {
            host::Artifact::Microvm(placement) => {
                return Ok(Source::Microvm(self.instance(*placement)?.capture(None).await?));
            }
            host::Artifact::InRegistry(reference) => Ok(Artifact::InRegistry(reference.clone())),
            host::Artifact::Zip(location) => self.open_zip(location).await,
        };
        artifact.map(Source::Artifact).map_err(|error| Refusal::Failed(format!("{error:#}")))
    }

    async fn open_zip(&self, location: &str) -> Result<Artifact> {
        let zip = self.artifacts.get(&location.into()).await;
        match zip.context("opening the code artifact")?.payload {
            GetResultPayload::File(file, _) => Ok(Artifact::Zip(file)),
            GetResultPayload::Stream(_) => bail!("the code artifact is not on this host"),
        }
    }
}

#[async_trait]
impl Host for Agent {
    async fn submit(&self, order: Order) -> Result<Sequence, Refusal> {
        let services = &self.services;
        if services.stopping.is_cancelled() {
            return Err(Refusal::NoCapacity("The server is stopping.".into()));
        }
        match order {
            Order::Build(order) => {
                let source = self.open(&order.artifact).await?;
                build::start(services, order, source);
            }
            Order::Cancel(build) => build::cancel(services, build),
            Order::Discard(build) => {
                build::discard(services, build)
                    .await
                    .map_err(|error| Refusal::Failed(format!("{error:#}")))?;
            }
            Order::Launch(spec) => {
                services.capacity.admit()?;
                lifecycle::launch(services, self.template(spec.build)?, spec);
            }
            Order::Work { placement, job } => self.instance(placement)?.work(services, job).await?,
            Order::Change { placement, change, wait } => {
                let instance = self.instance(placement)?;
                if wait {
                    instance.change_and_wait(change).await?
                } else {
                    instance.change(change)?
                }
            }
        }
        Ok(services.journal.last())
    }

    async fn events(&self, acknowledged: Sequence) -> Vec<(Sequence, Event)> {
        self.services.journal.after(acknowledged).await
    }
}
