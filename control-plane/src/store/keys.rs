//! Access keys, and the secret behind tokens.

use anyhow::{Result, anyhow};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use hearth_protocol::{AccountId, Secret, Timestamp};
use sqlx::query;

use super::Store;
use super::row::Columns;

#[derive(Clone, Debug)]
pub struct AccessKey {
    pub id: String,
    pub secret: Secret,
    pub account: AccountId,
}

impl AccessKey {
    fn read(row: Columns) -> Result<Self> {
        let secret = row.text::<String>("secret")?.into();
        Ok(Self { id: row.text("id")?, secret, account: row.text("account")? })
    }
}

impl Store {
    /// The oldest key. The first call makes it, with a new account.
    pub async fn first_key(&self) -> Result<AccessKey> {
        query("INSERT INTO access_keys SELECT $1, $2, $3, $4 WHERE NOT EXISTS (SELECT 1 FROM access_keys)")
            .bind(format!("HRTH{}", hex::encode_upper(random::<8>()?)))
            .bind(BASE64.encode(random::<30>()?))
            .bind(AccountId::random().to_string())
            .bind(Timestamp::now().millis())
            .execute(&self.writer)
            .await?;
        let oldest = query("SELECT * FROM access_keys ORDER BY created_at LIMIT 1");
        AccessKey::read(Columns(oldest.fetch_one(&self.writer).await?))
    }

    pub(crate) async fn key(&self, id: &str) -> Result<Option<AccessKey>> {
        let row =
            query("SELECT * FROM access_keys WHERE id = $1").bind(id).fetch_optional(&self.reader);
        row.await?.map(Columns).map(AccessKey::read).transpose()
    }

    /// The first call makes it.
    pub async fn token_secret(&self) -> Result<Secret> {
        query("INSERT INTO secrets VALUES ('token', $1) ON CONFLICT DO NOTHING")
            .bind(BASE64.encode(random::<32>()?))
            .execute(&self.writer)
            .await?;
        let row = query("SELECT value FROM secrets WHERE name = 'token'").fetch_one(&self.writer);
        Ok(Columns(row.await?).text::<String>("value")?.into())
    }
}

fn random<const BYTES: usize>() -> Result<[u8; BYTES]> {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes).map_err(|error| anyhow!("reading entropy: {error}"))?;
    Ok(bytes)
}
