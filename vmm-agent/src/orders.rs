//! What the agent does with each of the control plane's orders.

use std::sync::Arc;

use anyhow::{Context, Result};
use futures::TryStreamExt;
use hearth_images::Artifact;
use hearth_protocol::BuildId;
use hearth_protocol::host::{self, Order, Refusal};
use object_store::{GetResultPayload, ObjectStoreExt};
use tokio::io::{AsyncSeekExt, AsyncWriteExt};

use crate::agent::Services;
use crate::build::{self, Source};
use crate::cluster::Cluster;
use crate::lifecycle;
use crate::template::{Template, Templates};

pub(crate) async fn carry_out(services: &Arc<Services>, order: Order) -> Result<(), Refusal> {
    if services.stopping.is_cancelled() {
        return Err(Refusal::NoCapacity("The server is stopping.".into()));
    }
    let admit_to_disk = || services.capacity.admit_to_disk(0).inspect_err(|_| services.free_disk());
    let admit = || services.capacity.admit().and_then(|()| admit_to_disk());
    match order {
        Order::Build(order) => {
            admit_to_disk()?;
            let source = open(services, &order).await?;
            build::start(services, order, source);
        }
        Order::Cancel(build) => build::cancel(services, build),
        Order::Discard(build) => build::discard(services, build).await.map_err(failed)?,
        Order::Launch(spec) => {
            admit()?;
            lifecycle::launch(services, template(services, spec.build).await?, spec);
        }
        Order::Work { placement, job } => {
            let instance = services.placed(placement)?;
            let _stay = instance.stay().await.ok_or(Refusal::Ended)?;
            instance.work(services, job).await?;
        }
        Order::Change { placement, change, wait } => {
            let instance = services.placed(placement)?;
            let _stay = instance.stay().await.ok_or(Refusal::Ended)?;
            if wait { instance.change_and_wait(change).await? } else { instance.change(change)? }
        }
        Order::Fetch(build) => {
            admit()?;
            template(services, build).await?;
        }
        Order::Release(placement) => {
            services.placed(placement)?.release(cluster(services)?).await?
        }
        Order::Keep(placement) => services.placed(placement)?.keep(),
        Order::Prefetch(key) => {
            admit()?;
            lifecycle::prefetch(services, cluster(services)?, key).await.map_err(failed)?
        }
        Order::Take(placement, key) => {
            lifecycle::take(services, cluster(services)?, placement, key, admit).await?
        }
        Order::Evict(placement) => services.placed(placement).iter().for_each(|it| it.evict()),
    }
    Ok(())
}

pub(crate) fn failed(error: anyhow::Error) -> Refusal {
    Refusal::Failed(format!("{error:#}"))
}

pub(crate) fn find(templates: &Templates, build: BuildId) -> Result<Arc<Template>, Refusal> {
    templates
        .get(build)
        .ok_or_else(|| Refusal::Failed(format!("the snapshot of build {build} is missing")))
}

async fn template(services: &Arc<Services>, build: BuildId) -> Result<Arc<Template>, Refusal> {
    match &services.cluster {
        Some(cluster) => cluster.fetch(services, build).await.map_err(failed),
        None => find(&services.templates, build),
    }
}

fn cluster(services: &Services) -> Result<&Cluster, Refusal> {
    services.cluster.as_ref().ok_or_else(|| Refusal::Failed("this host is in no cluster".into()))
}

/// Once it is open, no later change to the zip or the microVM matters to the build.
async fn open(services: &Services, order: &host::BuildOrder) -> Result<Source, Refusal> {
    Ok(match &order.artifact {
        host::Artifact::Microvm(placement) => {
            Source::Microvm(services.placed(*placement)?.capture(None).await?)
        }
        host::Artifact::InRegistry(reference) => {
            Source::Artifact(Artifact::InRegistry(reference.clone()))
        }
        host::Artifact::Zip(location) => {
            let zip =
                open_zip(services, order, location).await.context("opening the code artifact");
            Source::Artifact(Artifact::Zip(zip.map_err(failed)?))
        }
    })
}

async fn open_zip(
    services: &Services,
    order: &host::BuildOrder,
    location: &str,
) -> Result<std::fs::File> {
    let mut chunks = match services.artifacts.get(&location.into()).await?.payload {
        GetResultPayload::File(file, _) => return Ok(file),
        GetResultPayload::Stream(chunks) => chunks,
    };
    let mut copy =
        tokio::fs::File::from(services.templates.layers_of(order.account).scratch_file()?);
    while let Some(chunk) = chunks.try_next().await? {
        copy.write_all(&chunk).await?;
    }
    copy.flush().await?;
    copy.rewind().await?;
    Ok(copy.into_std().await)
}
