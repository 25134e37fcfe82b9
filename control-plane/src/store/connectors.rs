//! Network connectors.

use anyhow::Result;
use hearth_protocol::api::Tags;
use hearth_protocol::{AccountId, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sqlx::query;

use super::row::Columns;
use super::{ClientToken, Earlier, Store};

pub(crate) struct ConnectorRecord {
    pub(crate) id: String,
    pub(crate) name: String,
    /// Oldest first, and never empty.
    pub(crate) versions: Vec<ConnectorVersion>,
    pub(crate) tags: Tags,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ConnectorVersion {
    pub(crate) configuration: Configuration,
    pub(crate) operator_role: String,
    pub(crate) created_at: Timestamp,
    pub(crate) client_token: Option<ClientToken>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all_fields = "PascalCase")]
pub(crate) enum Configuration {
    VpcEgressConfiguration {
        #[serde(default)]
        subnet_ids: Vec<String>,
        /// Stored and echoed.
        #[serde(flatten)]
        others: serde_json::Map<String, Value>,
    },
}

impl ConnectorRecord {
    fn read(row: Columns) -> Result<Self> {
        Ok(Self {
            id: row.text("id")?,
            name: row.text("name")?,
            versions: row.json("versions")?,
            tags: row.json("tags")?,
        })
    }
}

impl Store {
    /// Returns `false` if the name or the client token is taken.
    pub(crate) async fn insert_connector(
        &self,
        account: AccountId,
        connector: &ConnectorRecord,
        token: Option<&ClientToken>,
    ) -> Result<bool> {
        let (token, request_hash) = ClientToken::columns(token);
        let inserted = query(
            "INSERT INTO connectors VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT DO NOTHING",
        )
        .bind(&connector.id)
        .bind(account.to_string())
        .bind(&connector.name)
        .bind(serde_json::to_string(&connector.versions)?)
        .bind(serde_json::to_string(&connector.tags)?)
        .bind(token)
        .bind(request_hash)
        .execute(&self.writer);
        Ok(inserted.await?.rows_affected() == 1)
    }

    pub(crate) async fn earlier_connector(
        &self,
        account: AccountId,
        token: Option<&ClientToken>,
    ) -> Result<Option<Earlier<ConnectorRecord>>> {
        self.earlier(
            "SELECT * FROM connectors WHERE account = $1 AND client_token = $2",
            account,
            token,
            ConnectorRecord::read,
        )
        .await
    }

    pub(crate) async fn connector(
        &self,
        account: AccountId,
        id_or_name: &str,
    ) -> Result<Option<ConnectorRecord>> {
        let select = query(
            "SELECT * FROM connectors WHERE account = $1 AND (id = $2 OR name = $2) ORDER BY id = $2 DESC",
        );
        let row = select.bind(account.to_string()).bind(id_or_name).fetch_optional(&self.reader);
        row.await?.map(Columns).map(ConnectorRecord::read).transpose()
    }

    /// In the order of their names.
    pub(crate) async fn connectors(
        &self,
        account: AccountId,
        after: Option<String>,
        limit: usize,
    ) -> Result<Vec<ConnectorRecord>> {
        let select = query(
            "SELECT * FROM connectors WHERE account = $1 AND name > $2 ORDER BY name LIMIT $3",
        );
        let rows = select
            .bind(account.to_string())
            .bind(after.unwrap_or_default())
            .bind(i64::try_from(limit)?)
            .fetch_all(&self.reader);
        rows.await?.into_iter().map(Columns).map(ConnectorRecord::read).collect()
    }

    /// Stores the last of the connector's versions. Returns `false` if another came first.
    pub(crate) async fn add_connector_version(
        &self,
        ConnectorRecord { id, versions, .. }: &ConnectorRecord,
    ) -> Result<bool> {
        let (old, new) = (
            serde_json::to_string(&versions[..versions.len() - 1])?,
            serde_json::to_string(versions)?,
        );
        let update = query("UPDATE connectors SET versions = $3 WHERE id = $1 AND versions = $2")
            .bind(id)
            .bind(old)
            .bind(new);
        Ok(update.execute(&self.writer).await?.rows_affected() == 1)
    }

    pub(crate) async fn delete_connector(&self, id: &str) -> Result<()> {
        query("DELETE FROM connectors WHERE id = $1").bind(id).execute(&self.writer).await?;
        Ok(())
    }
}
