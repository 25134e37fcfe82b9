//! The guest's state, and what each of the host's calls does to it.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use hearth_protocol::guest::{Freeze, Furnish, Role, Shield, Start, Thaw};
use tokio::sync::{Notify, SetOnce};

use crate::app::{self, App, Censor, Freezer, Shells};
use crate::boot::{Booted, Platform};
use crate::changes::{Changes, Entered};
use crate::identity::IdentityFiles;
use crate::mounts::CoveredDev;
use crate::shield::{self, Copies};

/// How long connections wait for an app that was snapshotted before it listened.
const LISTEN_PATIENCE: Duration = Duration::from_secs(10);

pub(crate) struct Guest {
    pub(crate) platform: Platform,
    changes: Changes,
    copies: Cell<Copies>,
    /// Told when a freeze is complete.
    pub(crate) frozen: Notify,
    identity: IdentityFiles,
    pub(crate) freezer: Freezer,
    pub(crate) shells: Shells,
    /// These two last until the main process starts.
    covered_dev: Cell<Option<CoveredDev>>,
    censor: Cell<Censor>,
    app: SetOnce<App>,
    settled_without_listening: Cell<bool>,
    launched_at: Cell<Instant>,
}

impl Guest {
    pub(crate) fn new(
        Booted { platform, changes, covered_dev, identity, freezer }: Booted,
    ) -> Self {
        Self {
            platform,
            changes,
            copies: Cell::default(),
            frozen: Notify::new(),
            identity,
            freezer,
            shells: Shells::default(),
            covered_dev: Cell::new(Some(covered_dev)),
            censor: Cell::default(),
            app: SetOnce::new(),
            settled_without_listening: Cell::new(false),
            launched_at: Cell::new(Instant::now()),
        }
    }

    pub(crate) fn furnish(&self, Furnish { mounts, secrets }: Furnish) -> Result<()> {
        self.censor.set(Censor::new(&secrets));
        self.covered_dev.take().context("it is too late for mounts")?.mount(&mounts)
    }

    pub(crate) fn shield(&self, shield: &Shield) -> Result<()> {
        shield::copy_up(shield)?;
        self.copies.set(Copies::list(&self.changes.enter()?)?);
        Ok(std::env::set_current_dir("/")?)
    }

    /// Enters the upper folder, which from then on holds only what the step has changed.
    pub(crate) fn enter_changes(&self) -> std::io::Result<Entered> {
        self.changes.enter().inspect(|entered| self.copies.take().take_back(entered))
    }

    pub(crate) fn start(&self, Start { process, role }: Start) -> Result<()> {
        ensure!(self.app.get().is_none(), "the main process has been started already");
        drop(self.covered_dev.take());
        if let Role::App(capabilities) = role {
            self.identity.cover_machine_id()?;
            if let Platform::Firecracker(kernel) = &self.platform {
                kernel.expose(capabilities)?;
            }
        }
        let _ = self.app.set(App::start(process, role, self.censor.take(), &self.freezer)?);
        Ok(())
    }

    /// Looks after the app for as long as this is polled. Returns only if that fails.
    pub(crate) async fn tend(&self) -> anyhow::Error {
        match self.app.wait().await.tend().await {
            Ok(()) => std::future::pending().await,
            Err(error) => error,
        }
    }

    pub(crate) async fn settle(&self) -> Result<()> {
        self.settled_without_listening.set(!app::settle().await?);
        Ok(())
    }

    /// Whether a refused connection is worth trying again.
    pub(crate) fn app_may_yet_listen(&self) -> bool {
        self.settled_without_listening.get() && self.launched_at.get().elapsed() < LISTEN_PATIENCE
    }

    pub(crate) async fn freeze(&self, Freeze { flush }: Freeze) -> Result<()> {
        self.freezer.freeze().await.context("freezing the app")?;
        if flush {
            rustix::fs::sync();
        }
        self.frozen.notify_one();
        Ok(())
    }

    pub(crate) fn thaw(&self, Thaw { now, entropy, identity }: Thaw) -> Result<()> {
        if let Platform::Firecracker(kernel) = &self.platform {
            kernel.set_clock(now).context("setting the clock")?;
            kernel.reseed(entropy).context("reseeding the kernel")?;
        }
        if let Some(identity) = identity {
            self.identity.assume(&identity).context("taking on an identity")?;
            self.launched_at.set(Instant::now());
            self.app.get().map(App::forget_output);
        }
        self.freezer.thaw().context("thawing the app")
    }

    pub(crate) fn app(&self) -> Result<&App> {
        self.app.get().context("the main process has not been started")
    }
}
