//! How long logs are kept, and their removal.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use hearth_protocol::{AccountId, Timestamp};
use sqlx::query;

use super::row::Columns;
use super::{LogStream, Store};
use crate::LogLimits;

const DAY: Duration = Duration::from_secs(24 * 3600);

impl Store {
    /// Without `days`, the group goes by the server's retention time.
    pub(crate) async fn set_log_retention(
        &self,
        account: AccountId,
        group: &str,
        days: Option<u32>,
    ) -> Result<()> {
        let on_group = |statement| query(statement).bind(account.to_string()).bind(group);
        let statement = match days {
            Some(days) => on_group(
                "INSERT INTO log_retention VALUES ($1, $2, $3)
                 ON CONFLICT (account, log_group) DO UPDATE SET days = $3",
            )
            .bind(i64::from(days)),
            None => on_group("DELETE FROM log_retention WHERE account = $1 AND log_group = $2"),
        };
        Ok(statement.execute(&self.writer).await.map(drop)?)
    }

    /// Returns whether there was such a group.
    pub(crate) async fn delete_log_group(&self, account: AccountId, group: &str) -> Result<bool> {
        let (mut transaction, mut count) = (self.writer.begin().await?, 0);
        for statement in [
            "DELETE FROM log_events WHERE stream IN (SELECT id FROM log_streams WHERE account = $1 AND log_group = $2)",
            "DELETE FROM log_streams WHERE account = $1 AND log_group = $2",
            "DELETE FROM log_retention WHERE account = $1 AND log_group = $2",
        ] {
            let delete = query(statement).bind(account.to_string()).bind(group);
            count += delete.execute(&mut *transaction).await?.rows_affected();
        }
        transaction.commit().await?;
        Ok(count > 0)
    }

    /// Enforces the retention time and each account's total size.
    pub(crate) async fn trim_logs(&self, limits: LogLimits, now: Timestamp) -> Result<()> {
        let streams = query("SELECT * FROM log_streams LEFT JOIN log_retention USING (account, log_group) ORDER BY last_at DESC")
            .fetch_all(&self.reader)
            .await?;
        let mut totals = HashMap::<AccountId, u64>::new();
        for row in streams.into_iter().map(Columns) {
            let own = row.optional_number("days")?.map(|days: u32| DAY * days);
            let oldest = (now - own.unwrap_or(limits.retention)).millis();
            let total = totals.entry(row.text("account")?).or_default();
            let LogStream { id, first_at, last_at, origin, next, .. } = LogStream::read(row)?;
            *total += (next - origin).min(limits.stream_bytes.into()).unsigned_abs();
            let keep_from = if *total > limits.total_bytes { last_at.millis() + 1 } else { oldest };
            if first_at.millis() >= keep_from {
                continue;
            }
            let mut transaction = self.writer.begin().await?;
            for statement in [
                "DELETE FROM log_events WHERE stream = $1 AND at < $2",
                "DELETE FROM log_streams WHERE id = $1 AND last_at < $2",
                "UPDATE log_streams SET first_at = COALESCE((SELECT MIN(at) FROM log_events WHERE stream = $1), $2) WHERE id = $1",
            ] {
                query(statement).bind(&id).bind(keep_from).execute(&mut *transaction).await?;
            }
            transaction.commit().await?;
        }
        Ok(())
    }
}
