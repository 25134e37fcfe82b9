//! Accounts' logins to registries.

use std::collections::BTreeMap;

use anyhow::Result;
use hearth_protocol::AccountId;
use hearth_protocol::api::Login;
use sqlx::query;

use super::Store;
use super::row::Columns;

impl Store {
    pub(crate) async fn put_login(
        &self,
        account: AccountId,
        registry: &str,
        login: &Login,
    ) -> Result<()> {
        query(
            "INSERT INTO logins VALUES ($1, $2, $3, $4) ON CONFLICT (account, registry)
             DO UPDATE SET username = excluded.username, password = excluded.password",
        )
        .bind(account.to_string())
        .bind(registry)
        .bind(&login.username)
        .bind(login.password.expose())
        .execute(&self.writer)
        .await?;
        Ok(())
    }

    /// Returns whether there was one.
    pub(crate) async fn delete_login(&self, account: AccountId, registry: &str) -> Result<bool> {
        let delete = query("DELETE FROM logins WHERE account = $1 AND registry = $2");
        let deleted = delete.bind(account.to_string()).bind(registry).execute(&self.writer).await?;
        Ok(deleted.rows_affected() == 1)
    }

    /// By registry.
    pub(crate) async fn logins(&self, account: AccountId) -> Result<BTreeMap<String, Login>> {
        let select = query("SELECT * FROM logins WHERE account = $1").bind(account.to_string());
        let read = |row: Columns| {
            let password = row.text::<String>("password")?.into();
            Ok((row.text("registry")?, Login { username: row.text("username")?, password }))
        };
        select.fetch_all(&self.reader).await?.into_iter().map(Columns).map(read).collect()
    }
}
