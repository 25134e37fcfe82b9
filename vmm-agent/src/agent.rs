//! The agent: wires one host's parts together, and takes the control plane's orders.

use std::collections::HashMap;
use std::num::NonZero;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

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
use crate::build::{Source, Turns};
use crate::capacity::Capacity;
use crate::cell::Cells;
use crate::collector::{self, Collector};
use crate::journal::Journal;
use crate::lifecycle::{self, Instance, Instances, Manifest, SavedStates};
use crate::network::Network;
use crate::pool::Pool;
use crate::proxy::Proxy;
use crate::template::{Template, Templates};
use crate::{AgentConfig, Certificates, EngineKind, GuestLimits, Runtime, build};

pub struct AgentSetup {
    /// An absolute path that only this agent uses, and only root can enter.
    pub dir: PathBuf,
    /// One that has passed its [`check`](AgentConfig::check).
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
    pub(crate) guests: GuestLimits,
    pub(crate) templates: Templates,
    pub(crate) collector: Collector,
    pub(crate) saved: SavedStates,
    pub(crate) instances: Instances,
    pub(crate) journal: Arc<Journal>,
    pub(crate) seal_key: SealKey,
    pub(crate) uplink: SetOnce<Arc<dyn Uplink>>,
    pub(crate) build_turns: Turns,
    /// Children of forks load a few at a time, so that the admission of each counts the earlier ones.
    pub(crate) child_turns: Semaphore,
    /// Those that have not ended, each with what stops it.
    pub(crate) builds: Mutex<HashMap<BuildId, CancellationToken>>,
    pub(crate) build_limits: Limits,
    pub(crate) routes: Routes,
    /// Each of these winds up by itself once `stopping` is cancelled.
    pub(crate) tasks: TaskTracker,
    pub(crate) stopping: CancellationToken,
    is_leaving: AtomicBool,
}

impl Services {
    /// Whether running microVMs are to run on without the server.
    pub(crate) fn is_leaving(&self) -> bool {
        self.is_leaving.load(Ordering::SeqCst)
    }

    /// Has the caches give way, for the next try of what the disk had no room for.
    pub(crate) fn free_disk(&self) {
        self.pool.give_way();
        self.collector.call();
    }
}

pub struct Agent {
    services: Arc<Services>,
    artifacts: Arc<dyn ObjectStore>,
    certificates: Certificates,
}

impl Agent {
    /// Clears away what a crash left, and takes on the microVMs, running or suspended.
    pub async fn start(setup: AgentSetup) -> Result<Self> {
        let AgentSetup { dir, config, listener, engine, runtime, guest_init, seal_key, artifacts } =
            setup;
        let network =
            Network::start(config.link_range, engine.attachment(), config.guests.connections.get())
                .await?;
        let (services, certificates, left) = blocking(move || {
            fs_err::create_dir_all(&dir)?;
            let certificates = Certificates::open(&dir, config.domain.as_ref())?;
            let templates = Templates::open(&dir, runtime.bases())?;
            let driver = engine.start(&runtime, &dir, guest_init)?;
            let (saved, left) = SavedStates::open(dir.join("microvms"))?;
            let running = left.iter().filter_map(Manifest::cell);
            let cells = Cells::open(dir.join("cells"), &config.cgroup_parent, running)?;
            // All before any is adopted, since a start that fails must not have woken a microVM.
            let left = left
                .into_iter()
                .map(|it| Ok((find(&templates, it.spec.build)?.with_snapshot(&it.base), it)));
            let left = left.collect::<Result<Vec<_>>>()?;
            templates.sweep(&left.iter().map(|it| &*it.0.snapshot.base).collect())?;
            let cpus = std::thread::available_parallelism().map_or(1, NonZero::get);
            let services = Services {
                engine,
                pool: Pool::new(driver, network, cells, cpus),
                capacity: Capacity::new(&config, dir)?,
                guests: config.guests,
                templates,
                collector: Collector::new(config.cache_time),
                saved,
                instances: Instances::default(),
                journal: Arc::default(),
                seal_key,
                uplink: SetOnce::new(),
                build_turns: Turns::new(cpus.max(2)),
                child_turns: Semaphore::new(cpus.max(2)),
                builds: Mutex::default(),
                build_limits: config.build_limits,
                routes: config.routes,
                tasks: TaskTracker::new(),
                stopping: CancellationToken::new(),
                is_leaving: false.into(),
            };
            Ok((Arc::new(services), certificates, left))
        })
        .await?;

        let agent = Self { services, artifacts, certificates: certificates.clone() };
        let services = &agent.services;
        let microvms = left.iter().map(|(_, manifest)| manifest.spec.placement).collect();
        services.journal.record(Event::Inventory { microvms, builds: services.templates.builds() });
        for (template, manifest) in left {
            lifecycle::adopt(services, template, manifest);
        }

        let proxy = Arc::new(Proxy { services: Arc::clone(services), certificates });
        let shared = Arc::clone(services);
        services.tasks.spawn(services.stopping.clone().run_until_cancelled_owned(async move {
            let Services { pool, capacity, .. } = &*shared;
            tokio::join!(
                proxy.serve(listener),
                pool.keep_stocked(capacity, || lifecycle::has_displaced(&shared)),
                pool.network.keep_host_rules(),
                lifecycle::relieve_pressure(&shared),
                collector::keep_collecting(&shared),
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

    /// Like [`Self::stop`], but running microVMs run on, for the next agent to adopt.
    pub async fn leave(&self) -> Result<()> {
        self.services.is_leaving.store(true, Ordering::SeqCst);
        self.stop().await
    }

    /// Suspends every microVM to disk. One that cannot be saved is left running.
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

fn find(templates: &Templates, build: BuildId) -> Result<Arc<Template>, Refusal> {
    templates
        .get(build)
        .ok_or_else(|| Refusal::Failed(format!("the snapshot of build {build} is missing")))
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
                services.capacity.admit_to_disk(0).inspect_err(|_| services.free_disk())?;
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
                services.capacity.admit_to_disk(0).inspect_err(|_| services.free_disk())?;
                lifecycle::launch(services, find(&services.templates, spec.build)?, spec);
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
