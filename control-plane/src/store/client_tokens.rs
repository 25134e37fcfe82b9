//! Client tokens. Each is stored in the row that its request made, under a unique index, so that
//! of concurrent repeats only one can succeed, at no cost of a further write.

use anyhow::Result;
use hearth_protocol::AccountId;
use serde::{Deserialize, Serialize};
use sqlx::query;

use super::Store;
use super::row::Columns;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ClientToken {
    pub(crate) token: String,
    /// Of the request's other members.
    pub(crate) request_hash: String,
}

/// What an earlier request with the same token made.
pub(crate) struct Earlier<T> {
    pub(crate) record: T,
    pub(crate) was_same_request: bool,
}

impl ClientToken {
    /// The values of the columns `client_token` and `request_hash`.
    pub(super) fn columns(token: Option<&Self>) -> (Option<String>, Option<String>) {
        token.map(|it| (it.token.clone(), it.request_hash.clone())).unzip()
    }
}

impl Store {
    /// `select` takes the account and the token.
    pub(super) async fn earlier<T>(
        &self,
        select: &'static str,
        account: AccountId,
        token: Option<&ClientToken>,
        read: fn(Columns) -> Result<T>,
    ) -> Result<Option<Earlier<T>>> {
        let Some(ClientToken { token, request_hash }) = token else { return Ok(None) };
        let row = query(select)
            .bind(account.to_string())
            .bind(token)
            .fetch_optional(&self.reader)
            .await?;
        let Some(row) = row.map(Columns) else { return Ok(None) };
        let was_same_request = row.text::<String>("request_hash")? == *request_hash;
        Ok(Some(Earlier { record: read(row)?, was_same_request }))
    }
}
