//! MicroVMs. After the insert, only the host's events change one.

use anyhow::Result;
use hearth_protocol::api::{IdlePolicy, MicrovmState};
use hearth_protocol::host::{Epoch, Placement};
use hearth_protocol::{AccountId, Endpoint, ImageName, ImageVersion, MicrovmId, Timestamp};
use serde::{Deserialize, Serialize};
use sqlx::query;

use super::Store;
use super::row::Columns;

pub(crate) struct MicrovmRecord {
    pub(crate) placement: Placement,
    pub(crate) image: ImageName,
    pub(crate) version: ImageVersion,
    pub(crate) state: MicrovmState,
    pub(crate) reason: Option<String>,
    pub(crate) endpoint: Endpoint,
    pub(crate) settings: MicrovmSettings,
    pub(crate) started_at: Timestamp,
    pub(crate) terminated_at: Option<Timestamp>,
}

/// What was asked for at launch and is only ever read back. The payload is never stored.
#[derive(Serialize, Deserialize)]
pub(crate) struct MicrovmSettings {
    pub(crate) maximum_duration_seconds: u32,
    pub(crate) idle_policy: Option<IdlePolicy>,
    pub(crate) execution_role_arn: Option<String>,
    pub(crate) ingress: Vec<String>,
    pub(crate) egress: Vec<String>,
}

pub(crate) struct MicrovmFilter {
    pub(crate) image: Option<ImageName>,
    pub(crate) version: Option<ImageVersion>,
    /// Only those that come after this one, newest first.
    pub(crate) after: Option<(Timestamp, MicrovmId)>,
    pub(crate) limit: usize,
}

impl MicrovmRecord {
    fn read(row: Columns) -> Result<Self> {
        Ok(Self {
            placement: Placement { microvm: row.text("id")?, epoch: Epoch(row.number("epoch")?) },
            image: row.text("image")?,
            version: ImageVersion(row.number("version")?),
            state: row.text("state")?,
            reason: row.optional_text("reason")?,
            endpoint: row.text("endpoint")?,
            settings: row.json("settings")?,
            started_at: row.time("started_at")?,
            terminated_at: row.optional_number("terminated_at")?.map(Timestamp::from_millis),
        })
    }
}

impl Store {
    /// Returns `false` if a live microVM has the same endpoint.
    pub(crate) async fn insert_microvm(
        &self,
        account: AccountId,
        microvm: &MicrovmRecord,
    ) -> Result<bool> {
        let inserted = query(
            "INSERT INTO microvms (id, account, image, version, epoch, state, endpoint, settings, started_at)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) ON CONFLICT DO NOTHING",
        )
        .bind(microvm.placement.microvm.to_string())
        .bind(account.to_string())
        .bind(microvm.image.to_string())
        .bind(i64::from(microvm.version.0))
        .bind(i64::from(microvm.placement.epoch.0))
        .bind(microvm.state.to_string())
        .bind(microvm.endpoint.to_string())
        .bind(serde_json::to_string(&microvm.settings)?)
        .bind(microvm.started_at.millis())
        .execute(&self.writer);
        Ok(inserted.await?.rows_affected() == 1)
    }

    /// For one that no host took.
    pub(crate) async fn forget_microvm(&self, id: MicrovmId) -> Result<()> {
        query("DELETE FROM microvms WHERE id = $1")
            .bind(id.to_string())
            .execute(&self.writer)
            .await?;
        Ok(())
    }

    pub(crate) async fn microvm(
        &self,
        account: AccountId,
        id: MicrovmId,
    ) -> Result<Option<MicrovmRecord>> {
        let select = query("SELECT * FROM microvms WHERE id = $1 AND account = $2");
        let row =
            select.bind(id.to_string()).bind(account.to_string()).fetch_optional(&self.reader);
        row.await?.map(Columns).map(MicrovmRecord::read).transpose()
    }

    pub(crate) async fn microvms(
        &self,
        account: AccountId,
        filter: MicrovmFilter,
    ) -> Result<Vec<MicrovmRecord>> {
        let rows = query(
            "SELECT * FROM microvms
             WHERE account = $1 AND (started_at, id) < ($2, $3)
                AND ($4 IS NULL OR image = $4) AND ($5 IS NULL OR version = $5)
             ORDER BY started_at DESC, id DESC LIMIT $6",
        )
        .bind(account.to_string())
        .bind(filter.after.map_or(i64::MAX, |(started_at, _)| started_at.millis()))
        .bind(filter.after.map(|(_, id)| id.to_string()).unwrap_or_default())
        .bind(filter.image.map(|image| image.to_string()))
        .bind(filter.version.map(|version| i64::from(version.0)))
        .bind(i64::try_from(filter.limit)?)
        .fetch_all(&self.reader);
        rows.await?.into_iter().map(Columns).map(MicrovmRecord::read).collect()
    }
}
