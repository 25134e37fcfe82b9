//! How control planes agree: on values that the first one to ask sets, and on who does what one
//! alone should.

use std::time::Duration;

use anyhow::{Context, Result};
use hearth_protocol::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::query;

use super::Store;
use super::row::Columns;

impl Store {
    pub async fn agreed<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let select = query("SELECT value FROM agreements WHERE name = $1").bind(name);
        select.fetch_optional(&self.reader).await?.map(|row| Columns(row).json("value")).transpose()
    }

    /// Returns the first value that was ever proposed.
    pub async fn agree<T: Serialize + DeserializeOwned>(
        &self,
        name: &str,
        proposal: T,
    ) -> Result<T> {
        let insert = query("INSERT INTO agreements VALUES ($1, $2) ON CONFLICT DO NOTHING");
        insert.bind(name).bind(serde_json::to_string(&proposal)?).execute(&self.writer).await?;
        self.agreed(name).await?.context("the agreement is gone")
    }

    /// Here the last one counts.
    pub async fn declare(&self, name: &str, value: &impl Serialize) -> Result<()> {
        let upsert = query(
            "INSERT INTO agreements VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET value = $2",
        );
        upsert.bind(name).bind(serde_json::to_string(value)?).execute(&self.writer).await?;
        Ok(())
    }

    /// Takes or prolongs it, unless another has it. It goes by clocks, so it only spares double work.
    pub(crate) async fn lease(&self, name: &str, holder: &str, term: Duration) -> Result<bool> {
        let (now, upsert) = (
            Timestamp::now(),
            query(
                "INSERT INTO leases VALUES ($1, $2, $3) ON CONFLICT (name)
                 DO UPDATE SET holder = $2, ends_at = $3 WHERE leases.holder = $2 OR leases.ends_at <= $4",
            ),
        );
        let upsert = upsert.bind(name).bind(holder).bind((now + term).millis()).bind(now.millis());
        Ok(upsert.execute(&self.writer).await?.rows_affected() == 1)
    }
}
