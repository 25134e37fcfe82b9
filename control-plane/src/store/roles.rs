//! The roles that IAM's clients made.

use anyhow::Result;
use hearth_protocol::AccountId;
use serde_json::Value;
use sqlx::query;

use super::Store;
use super::row::Columns;

impl Store {
    /// Returns `false` if the name is taken.
    pub(crate) async fn insert_role(
        &self,
        account: AccountId,
        name: &str,
        role: &Value,
    ) -> Result<bool> {
        let insert = query("INSERT INTO roles VALUES ($1, $2, $3) ON CONFLICT DO NOTHING");
        Ok(insert
            .bind(account.to_string())
            .bind(name)
            .bind(role.to_string())
            .execute(&self.writer)
            .await?
            .rows_affected()
            == 1)
    }

    pub(crate) async fn role(&self, account: AccountId, name: &str) -> Result<Option<Value>> {
        let select = query("SELECT role FROM roles WHERE account = $1 AND name = $2")
            .bind(account.to_string())
            .bind(name);
        select.fetch_optional(&self.reader).await?.map(|row| Columns(row).json("role")).transpose()
    }
}
