//! Writes a host's events to the records. A state that is stale, or heard twice, changes nothing.

use std::collections::HashSet;

use anyhow::Result;
use hearth_protocol::api::{BuildState, MicrovmState};
use hearth_protocol::host::{
    BUILD_INTERRUPTED, BuildProgress, Epoch, Event, INTERNAL_ERROR, Placement,
};
use hearth_protocol::{BuildId, Timestamp};
use sqlx::{AnyConnection, query};

use super::row::Columns;
use super::{Store, logs};
use crate::LogLimits;

impl Store {
    /// One transaction, and so one sync, for all.
    pub(crate) async fn apply(&self, events: Vec<Event>, limits: LogLimits) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        for event in events {
            let database = &mut *transaction;
            match event {
                Event::Inventory { microvms, builds } => {
                    reconcile(database, microvms, builds).await?
                }
                Event::Microvm { placement, state, reason, at } => {
                    set_microvm(database, placement, state, reason, at).await?;
                }
                Event::Amended { placement, lifetime, allowed_egress, checkpoints } => {
                    query("UPDATE microvms SET lifetime = $3, checkpoints = $4, allowed_egress = $5 WHERE id = $1 AND epoch = $2")
                        .bind(placement.microvm.to_string())
                        .bind(i64::from(placement.epoch.0))
                        .bind(serde_json::to_string(&lifetime)?)
                        .bind(serde_json::to_string(&checkpoints)?)
                        .bind(serde_json::to_string(&allowed_egress)?)
                        .execute(database)
                        .await?;
                }
                Event::Build { build, progress, at } => {
                    set_build(database, build, progress, at).await?
                }
                Event::Output { target, lines, at } => {
                    logs::append(database, target, lines, at, limits.stream_bytes).await?
                }
            }
        }
        Ok(transaction.commit().await?)
    }
}

/// Settles what a host's restart left open.
async fn reconcile(
    database: &mut AnyConnection,
    microvms: Vec<Placement>,
    builds: Vec<BuildId>,
) -> Result<()> {
    let (microvms, now) = (HashSet::<_>::from_iter(microvms), Timestamp::now());
    let live = query("SELECT id, epoch FROM microvms WHERE terminated_at IS NULL");
    for row in live.fetch_all(&mut *database).await?.into_iter().map(Columns) {
        let placement = Placement { microvm: row.text("id")?, epoch: Epoch(row.number("epoch")?) };
        if !microvms.contains(&placement) {
            set_microvm(
                database,
                placement,
                MicrovmState::Terminated,
                Some(INTERNAL_ERROR.into()),
                now,
            )
            .await?;
        }
    }
    let unfinished = query("SELECT build FROM versions WHERE state IN ('PENDING', 'IN_PROGRESS')");
    for row in unfinished.fetch_all(&mut *database).await?.into_iter().map(Columns) {
        let build = row.text("build")?;
        let progress = match builds.contains(&build) {
            true => BuildProgress::Succeeded(None),
            false => BuildProgress::Failed(BUILD_INTERRUPTED.into()),
        };
        set_build(database, build, progress, now).await?;
    }
    Ok(())
}

async fn set_microvm(
    database: &mut AnyConnection,
    placement: Placement,
    state: MicrovmState,
    reason: Option<String>,
    at: Timestamp,
) -> Result<()> {
    query(
        "UPDATE microvms SET state = $3, reason = $4, terminated_at = $5
         WHERE id = $1 AND epoch = $2 AND terminated_at IS NULL",
    )
    .bind(placement.microvm.to_string())
    .bind(i64::from(placement.epoch.0))
    .bind(state.to_string())
    .bind(reason)
    .bind((state == MicrovmState::Terminated).then_some(at.millis()))
    .execute(database)
    .await?;
    Ok(())
}

async fn set_build(
    database: &mut AnyConnection,
    build: BuildId,
    progress: BuildProgress,
    at: Timestamp,
) -> Result<()> {
    let (state, reason, sizes) = match progress {
        BuildProgress::Began => (BuildState::InProgress, None, None),
        BuildProgress::Succeeded(sizes) => (BuildState::Successful, None, sizes),
        BuildProgress::Failed(reason) => (BuildState::Failed, Some(reason), None),
    };
    let changed = query(
        "UPDATE versions SET state = $2, reason = $3, updated_at = $4, sizes = $5,
            status = CASE $2 WHEN 'SUCCESSFUL' THEN 'ACTIVE' ELSE 'INACTIVE' END
         WHERE build = $1 AND state IN ('PENDING', 'IN_PROGRESS')",
    )
    .bind(build.to_string())
    .bind(state.to_string())
    .bind(reason)
    .bind(at.millis())
    .bind(sizes.as_ref().map(serde_json::to_string).transpose()?)
    .execute(&mut *database)
    .await?;
    if changed.rows_affected() == 0 || !state.is_final() {
        return Ok(());
    }
    // CREATING becomes CREATED or CREATE_FAILED, and UPDATING likewise.
    query(
        "UPDATE images SET state = REPLACE(state, 'ING', $2), updated_at = $3
         WHERE (account, name) = (SELECT account, image FROM versions WHERE build = $1)",
    )
    .bind(build.to_string())
    .bind(if state == BuildState::Successful { "ED" } else { "E_FAILED" })
    .bind(at.millis())
    .execute(database)
    .await?;
    Ok(())
}
