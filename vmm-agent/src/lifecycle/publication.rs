//! A suspended microVM's state in the cluster's bucket, and the fence around it.
//!
//! ```text
//!        upload, note it           publish
//! Own ───────────────────▶ Offered ───────▶ Published
//!  ▲                          │                 │
//!  └──────── Claiming ◀───────┴─────────────────┘
//! ```
//!
//! From the note on, another host may be given the microVM. So nothing here runs or changes it
//! before it has been claimed back, however that note's publication went.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use hearth_protocol::cluster::{Claim, Parcel, Publish, Reserve, Verdict};
use hearth_protocol::host::Refusal;
use tokio::task::block_in_place;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use super::Instance;
use super::end::End;
use super::jobs::Done;
use crate::agent::Services;
use crate::cluster::PATIENCE;
use crate::template::Template;

/// How long requests are held for a claim. It covers a restart of the database.
const CLAIM_PATIENCE: Duration = Duration::from_secs(15);
/// Of one control plane, before the next is tried.
const CLAIM_CALL_PATIENCE: Duration = Duration::from_secs(4);
const CLAIM_RETRY: Duration = Duration::from_millis(200);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
const UNCLAIMED: &str =
    "Its state is intact, but the cluster's database cannot be reached to claim it.";

pub(super) struct Publication {
    services: Arc<Services>,
    instance: Arc<Instance>,
    stage: Stage,
    /// That of the last parcel that was offered.
    number: u32,
    /// A task of its own, so that it goes on through what leaves the state as it is.
    upload: Option<AbortOnDropHandle<Result<Parcel>>>,
}

enum Stage {
    Own,
    Offered(Parcel),
    Published,
    /// A claim that got no answer may yet be heard, so that parcel cannot be published again.
    Claiming,
}

/// Whether an upload queues behind the others.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Turn {
    Awaited,
    Now,
}

impl Publication {
    pub(super) fn new(services: &Arc<Services>, instance: &Arc<Instance>) -> Self {
        let (services, instance) = (Arc::clone(services), Arc::clone(instance));
        Self { services, instance, stage: Stage::Own, number: 0, upload: None }
    }

    /// With the note that an earlier server has left. If the microVM runs, that was claimed.
    pub(super) fn recall(&mut self, parcel: Parcel, is_running: bool) {
        self.number = parcel.number;
        self.stage = if is_running { Stage::Own } else { Stage::Offered(parcel) };
    }

    /// For a microVM at rest. It can be dropped at any point, and returns only if the microVM is gone.
    pub(super) async fn keep_up(&mut self, template: &Arc<Template>) -> End {
        let mut pause = FIRST_RETRY;
        while let Err(error) = self.publish(template, Turn::Awaited).await {
            if self.instance.has_left() {
                return End::Evicted;
            }
            tracing::warn!("its state may be on this host alone, so far: {error:#}");
            sleep(pause).await;
            pause = LONGEST_RETRY.min(pause * 2);
        }
        std::future::pending().await
    }

    pub(super) async fn publish(&mut self, template: &Arc<Template>, turn: Turn) -> Result<()> {
        let (services, placement) = (Arc::clone(&self.services), self.instance.spec.placement);
        let Some(cluster) = &services.cluster else { return Ok(()) };
        let (planes, mut has_uploaded) = (&cluster.member.planes, false);
        loop {
            self.stage = match &self.stage {
                Stage::Published => return Ok(()),
                Stage::Claiming => {
                    self.heed(planes.call(&Claim(placement, self.number), PATIENCE).await?)?;
                    Stage::Own
                }
                Stage::Offered(parcel) => match self
                    .heed(planes.call(&Publish(placement, parcel.clone()), PATIENCE).await?)?
                {
                    Verdict::Granted => Stage::Published,
                    _ => Stage::Own,
                },
                Stage::Own if has_uploaded => bail!("it is about to be terminated"),
                Stage::Own => {
                    has_uploaded = true;
                    let parcel = self.uploaded(template, turn).await?;
                    // Not on another thread, where it could outlast this and overwrite a later note.
                    block_in_place(|| self.instance.saved.note_parcel(&parcel))?;
                    self.number = parcel.number;
                    Stage::Offered(parcel)
                }
            };
        }
    }

    /// Unless this is done, the saved state must stay as it is.
    #[tracing::instrument(level = "debug", skip_all)]
    pub(super) async fn claim(&mut self) -> Result<Done, End> {
        self.upload = None;
        let Some(cluster) =
            self.services.cluster.as_ref().filter(|_| !matches!(self.stage, Stage::Own))
        else {
            return Ok(Ok(()));
        };
        let (claim, began) = (Claim(self.instance.spec.placement, self.number), Instant::now());
        self.stage = Stage::Claiming;
        loop {
            match cluster.member.planes.call(&claim, CLAIM_CALL_PATIENCE).await {
                Ok(verdict) => {
                    self.heed(verdict)?;
                    self.stage = Stage::Own;
                    return Ok(Ok(()));
                }
                Err(error) if began.elapsed() > CLAIM_PATIENCE => {
                    tracing::error!("it stays at rest, as it could not be claimed: {error}");
                    return Ok(Err(Refusal::Unable(UNCLAIMED.into())));
                }
                Err(_) => sleep(CLAIM_RETRY).await,
            }
        }
    }

    fn heed(&self, verdict: Verdict) -> Result<Verdict, End> {
        if verdict == Verdict::Superseded {
            self.instance.evict();
            return Err(End::Evicted);
        }
        Ok(verdict)
    }

    async fn uploaded(&mut self, template: &Arc<Template>, turn: Turn) -> Result<Parcel> {
        let (services, instance) = (Arc::clone(&self.services), Arc::clone(&self.instance));
        let upload = upload(services, instance, Arc::clone(template), self.number + 1, turn);
        let outcome =
            self.upload.get_or_insert_with(|| AbortOnDropHandle::new(tokio::spawn(upload))).await;
        self.upload = None;
        outcome?
    }
}

async fn upload(
    services: Arc<Services>,
    instance: Arc<Instance>,
    template: Arc<Template>,
    number: u32,
    turn: Turn,
) -> Result<Parcel> {
    let cluster = services.cluster.as_ref().context("it is in no cluster")?;
    let _turn = if turn == Turn::Awaited { Some(cluster.uploads.acquire().await?) } else { None };
    let (placement, saved) = (instance.spec.placement, &instance.saved);
    // Never the same twice, since an upload that was called off may yet complete.
    let parcel = Parcel {
        key: format!("microvms/{}/{}", placement.microvm, Uuid::new_v4().simple()),
        number,
    };
    cluster.ship(&template).await?;
    cluster.member.planes.call(&Reserve::State(placement, parcel.clone()), PATIENCE).await?;
    cluster.archives.pack(&parcel.key, saved.dir(), &saved.belongings()?).await.map(|()| parcel)
}
