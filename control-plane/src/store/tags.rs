//! The tags of images and connectors.

use anyhow::Result;
use hearth_protocol::AccountId;
use hearth_protocol::api::Tags;
use sqlx::query;

use super::Store;

#[derive(Clone, Copy)]
pub(crate) enum Tagged {
    Image,
    Connector,
}

impl Store {
    /// `name` is an image's name or a connector's ID. Returns `false` if its tags are no longer `old`.
    pub(crate) async fn replace_tags(
        &self,
        account: AccountId,
        kind: Tagged,
        name: &str,
        old: &Tags,
        new: &Tags,
    ) -> Result<bool> {
        let update = query(match kind {
            Tagged::Image => {
                "UPDATE images SET tags = $4 WHERE account = $1 AND name = $2 AND tags = $3"
            }
            Tagged::Connector => {
                "UPDATE connectors SET tags = $4 WHERE account = $1 AND id = $2 AND tags = $3"
            }
        });
        let update = update
            .bind(account.to_string())
            .bind(name)
            .bind(serde_json::to_string(old)?)
            .bind(serde_json::to_string(new)?);
        Ok(update.execute(&self.writer).await?.rows_affected() == 1)
    }
}
