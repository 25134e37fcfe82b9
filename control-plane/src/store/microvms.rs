//! MicroVMs. After the insert, only the host's events change one.

use anyhow::Result;
use hearth_protocol::api::{IdlePolicy, ManagedConnector, MicrovmState};
use hearth_protocol::host::{Epoch, LogTarget, Placement};
use hearth_protocol::{
    AccountId, BuildId, Endpoint, ImageName, ImageVersion, MicrovmId, Timestamp,
};
use serde::{Deserialize, Serialize};
use sqlx::query;

use super::row::Columns;
use super::{ClientToken, Earlier, Store};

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
    pub(crate) ingress: Vec<ManagedConnector>,
    pub(crate) egress_connector: String,
    pub(crate) log: Option<LogTarget>,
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
    /// Returns `false` if the client token or the endpoint is taken, or the build's version is gone.
    pub(crate) async fn insert_microvm(
        &self,
        account: AccountId,
        microvm: &MicrovmRecord,
        build: BuildId,
        token: Option<&ClientToken>,
    ) -> Result<bool> {
        let (token, request_hash) = ClientToken::columns(token);
        let inserted = query(
            "INSERT INTO microvms
                (id, account, image, version, epoch, state, endpoint, settings, started_at, client_token, request_hash, build)
             SELECT $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, build FROM versions WHERE build = $12
             ON CONFLICT DO NOTHING",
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
.bind(token).bind(request_hash).bind(build.to_string())
        .execute(&self.writer);
        Ok(inserted.await?.rows_affected() == 1)
    }

    pub(crate) async fn earlier_microvm(
        &self,
        account: AccountId,
        token: Option<&ClientToken>,
    ) -> Result<Option<Earlier<MicrovmRecord>>> {
        self.earlier(
            "SELECT * FROM microvms WHERE account = $1 AND client_token = $2",
            account,
            token,
            MicrovmRecord::read,
        )
        .await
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
