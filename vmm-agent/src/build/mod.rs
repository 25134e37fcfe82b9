//! Carries out a build order: layers from the Dockerfile, then a snapshot of the started app.

mod readiness;
mod runner;

use std::fs::File;
use std::sync::Arc;

use anyhow::Result;
use hearth_images::{BuildError, Image, Layer};
use hearth_protocol::api::{Hook, SnapshotSizes};
use hearth_protocol::guest::{METADATA_ADDRESS, Role, Start};
use hearth_protocol::host::{BUILD_INTERRUPTED, BuildOrder, BuildProgress, Event, INTERNAL_ERROR};
use hearth_protocol::{BuildId, Timestamp};

use self::runner::GuestRunner;
use crate::agent::Services;
use crate::blocking::blocking;
use crate::engine::Machine;
use crate::log::Log;
use crate::template::Template;

/// The name of a guest until it is launched as a microVM.
const HOSTNAME: &str = "hearth-build";
/// Points AWS's SDKs in the guest at the API that is relayed for it.
const RELAY_VARIABLE: &str = "AWS_ENDPOINT_URL_LAMBDA_MICROVMS";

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
    let (build, log) = (order.build, Log::new(&services.journal, order.log.clone()));
    let report =
        |progress| services.journal.record(Event::Build { build, progress, at: Timestamp::now() });
    let in_turn = async {
        let _turn = services.build_turns.acquire().await;
        report(BuildProgress::Began);
        make_template(&services, order, zip, &log).await
    };
    match services.stopping.run_until_cancelled(in_turn).await.unwrap_or(Err(Failure::Interrupted))
    {
        Ok(sizes) => report(BuildProgress::Succeeded(Some(sizes))),
        Err(failure) => {
            if let Err(error) = discard(&services, build).await {
                tracing::error!(%build, "clearing up after a failed build: {error:#}");
            }
            report(BuildProgress::Failed(failure.to_string()));
        }
    }
}

/// Removes a build's snapshot, and the guests that were made ahead from it.
pub(crate) async fn discard(services: &Arc<Services>, build: BuildId) -> Result<()> {
    services.pool.forget(build);
    let services = Arc::clone(services);
    blocking(move || services.templates.discard(build)).await
}

async fn make_template(
    services: &Arc<Services>,
    order: BuildOrder,
    zip: File,
    log: &Log,
) -> Result<SnapshotSizes, Failure> {
    let BuildOrder {
        build,
        account,
        baseline_memory_mib,
        hooks,
        capabilities,
        egress,
        endpoint,
        environment,
        ..
    } = order;
    let size = services.capacity.size(baseline_memory_mib);

    let runner = GuestRunner::new(Arc::clone(services), size, egress.clone(), log.clone());
    let (bases, store) = (services.templates.bases.clone(), services.templates.layers_of(account));
    let image =
        services.tasks.spawn_blocking(move || hearth_images::build(zip, &bases, &store, &runner));
    let Image { layers, mut app } = image.await.map_err(anyhow::Error::from)??;
    app.env.entry(RELAY_VARIABLE.into()).or_insert_with(|| format!("http://{METADATA_ADDRESS}"));
    app.env.extend(environment.into_iter().map(|(name, value)| (name, value.expose().to_owned())));
    let machine = Machine { layers: layers.into(), size };

    log.say("Starting the app");
    let snapshot = services.pool.urgently(async {
        let mut guest = services.pool.boot(&machine, &egress).await?;
        let channel = guest.thaw(Some(HOSTNAME.into())).await?;
        let started = channel.call(Start { process: app, role: Role::App(capabilities) }).await;
        started.map_err(|error| Failure::App(format!("The app failed to start: {error}")))?;
        readiness::wait(&channel, hooks.settings(Hook::Ready), &endpoint, log).await?;
        log.say("Taking the snapshot");
        guest.freeze(true).await?;
        Ok::<_, Failure>(guest.save(&services.templates.begin(build)?, |_| Ok(())).await?)
    });
    let template = Arc::new(Template { build, snapshot: snapshot.await?, machine, hooks });

    if let Some(validate) = hooks.settings(Hook::Validate) {
        log.say("Validating the snapshot");
        let mut guest =
            services.pool.prepare(&template.machine, &template.snapshot, &egress).await?;
        guest.load().await?;
        readiness::wait(&guest.thaw(Some(HOSTNAME.into())).await?, Some(validate), &endpoint, log)
            .await?;
    }
    let (shared, published) = (Arc::clone(services), Arc::clone(&template));
    blocking(move || shared.templates.publish(account, published)).await?;
    services.pool.expect(&template, &egress);

    let (memory, disk) = services.pool.engine.sizes(&template.snapshot);
    Ok(SnapshotSizes {
        memory_snapshot_size_in_bytes: memory,
        code_install_size_in_bytes: template.machine.layers.iter().map(Layer::bytes).sum(),
        disk_snapshot_size_in_bytes: disk,
    })
}
