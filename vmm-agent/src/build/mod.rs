//! Carries out a build order: layers from the Dockerfile, then a snapshot of the started app.

mod readiness;
mod runner;

use std::fs::File;
use std::sync::Arc;

use anyhow::Result;
use hearth_images::{BuildError, Image};
use hearth_protocol::Timestamp;
use hearth_protocol::api::{BuildState, Hook};
use hearth_protocol::guest::{Role, Start};
use hearth_protocol::host::{BUILD_INTERRUPTED, BuildOrder, Event, INTERNAL_ERROR};

use self::runner::GuestRunner;
use crate::agent::Services;
use crate::blocking::blocking;
use crate::engine::Machine;
use crate::template::Template;

/// The name of a guest until it is launched as a microVM.
const HOSTNAME: &str = "hearth-build";

/// Displays as the build's `stateReason`.
#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Image(#[from] BuildError),
    #[error("{0}")]
    App(String),
    #[error("{BUILD_INTERRUPTED}")]
    Interrupted,
    #[error("{INTERNAL_ERROR} {0:#}")]
    Internal(#[from] anyhow::Error),
}

pub(crate) async fn run(services: Arc<Services>, order: BuildOrder, zip: File) {
    let build = order.build;
    let report = |state, reason| {
        services.journal.record(Event::Build { build, state, reason, at: Timestamp::now() });
    };
    let in_turn = async {
        let _turn = services.build_turns.acquire().await;
        report(BuildState::InProgress, None);
        make_template(&services, order, zip).await
    };
    let stopped = || Err(Failure::Interrupted);
    match services.stopping.run_until_cancelled(in_turn).await.unwrap_or_else(stopped) {
        Ok(()) => report(BuildState::Successful, None),
        Err(failure) => {
            let services = Arc::clone(&services);
            if let Err(error) = blocking(move || services.templates.discard(build)).await {
                tracing::error!(%build, "clearing up after a failed build: {error:#}");
            }
            report(BuildState::Failed, Some(failure.to_string()));
        }
    }
}

async fn make_template(
    services: &Arc<Services>,
    order: BuildOrder,
    zip: File,
) -> Result<(), Failure> {
    let BuildOrder { build, account, baseline_memory_mib, hooks, environment, .. } = order;
    let size = services.capacity.size(baseline_memory_mib);

    let runner = GuestRunner::new(Arc::clone(services), size);
    let (bases, store) = (services.templates.bases.clone(), services.templates.layers_of(account));
    let image =
        services.tasks.spawn_blocking(move || hearth_images::build(zip, &bases, &store, &runner));
    let Image { layers, mut app } = image.await.map_err(anyhow::Error::from)??;
    app.env.extend(environment.into_iter().map(|(name, value)| (name, value.expose().to_owned())));
    let machine = Machine { layers: layers.into(), size };

    let snapshot = services.pool.urgently(async {
        let mut guest = services.pool.boot(&machine).await?;
        let channel = guest.thaw(Some(HOSTNAME.into())).await?;
        let started = channel.call(Start { process: app, role: Role::App }).await;
        started.map_err(|error| Failure::App(format!("The app failed to start: {error}")))?;
        readiness::wait(&channel, hooks.settings(Hook::Ready)).await?;
        guest.freeze(true).await?;
        Ok::<_, Failure>(guest.save(&services.templates.begin(build)?, |_| Ok(())).await?)
    });
    let template = Arc::new(Template { build, snapshot: snapshot.await?, machine, hooks });

    if let Some(validate) = hooks.settings(Hook::Validate) {
        let mut guest = services.pool.prepare(&template.machine, &template.snapshot).await?;
        guest.load().await?;
        readiness::wait(&guest.thaw(Some(HOSTNAME.into())).await?, Some(validate)).await?;
    }
    let (shared, published) = (Arc::clone(services), Arc::clone(&template));
    blocking(move || shared.templates.publish(account, published)).await?;
    services.pool.expect(&template);
    Ok(())
}
