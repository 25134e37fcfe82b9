//! Images and their versions.

use anyhow::Result;
use hearth_protocol::api::{BuildSpec, BuildState, ImageState, Tags, VersionStatus};
use hearth_protocol::{AccountId, BuildId, ImageName, ImageVersion, Timestamp};
use sqlx::{Any, Transaction, query};

use super::Store;
use super::row::Columns;

pub(crate) struct ImageRecord {
    pub(crate) name: ImageName,
    pub(crate) state: ImageState,
    pub(crate) latest_active: Option<ImageVersion>,
    pub(crate) latest_failed: Option<ImageVersion>,
    pub(crate) tags: Tags,
    pub(crate) created_at: Timestamp,
    pub(crate) updated_at: Timestamp,
}

pub(crate) struct VersionRecord {
    pub(crate) version: ImageVersion,
    pub(crate) build: BuildId,
    pub(crate) state: BuildState,
    pub(crate) status: VersionStatus,
    pub(crate) reason: Option<String>,
    pub(crate) spec: BuildSpec,
    pub(crate) created_at: Timestamp,
    pub(crate) updated_at: Timestamp,
}

pub(crate) struct NewVersion<'a> {
    pub(crate) account: AccountId,
    pub(crate) image: &'a ImageName,
    pub(crate) build: BuildId,
    pub(crate) spec: &'a BuildSpec,
}

impl ImageRecord {
    fn read(row: Columns) -> Result<Self> {
        Ok(Self {
            name: row.text("name")?,
            state: row.text("state")?,
            latest_active: row.optional_number("latest_active")?.map(ImageVersion),
            latest_failed: row.optional_number("latest_failed")?.map(ImageVersion),
            tags: row.json("tags")?,
            created_at: row.time("created_at")?,
            updated_at: row.time("updated_at")?,
        })
    }
}

impl VersionRecord {
    fn read(row: Columns) -> Result<Self> {
        Ok(Self {
            version: ImageVersion(row.number("version")?),
            build: row.text("build")?,
            state: row.text("state")?,
            status: row.text("status")?,
            reason: row.optional_text("reason")?,
            spec: row.json("spec")?,
            created_at: row.time("created_at")?,
            updated_at: row.time("updated_at")?,
        })
    }
}

impl Store {
    /// Adds an image with its first version. `None` if the name is taken.
    pub(crate) async fn create_image(
        &self,
        new: &NewVersion<'_>,
        tags: &Tags,
    ) -> Result<Option<ImageVersion>> {
        let mut transaction = self.writer.begin().await?;
        let row = query(
            "INSERT INTO images VALUES ($1, $2, 'CREATING', 1, $3, $4, $4)
             ON CONFLICT DO NOTHING RETURNING last_version",
        )
        .bind(new.account.to_string())
        .bind(new.image.to_string())
        .bind(serde_json::to_string(tags)?)
        .bind(Timestamp::now().millis())
        .fetch_optional(&mut *transaction)
        .await?;
        add_version(transaction, new, row.map(Columns)).await
    }

    /// Adds a version. `None` if the image is missing, or is being built.
    pub(crate) async fn update_image(&self, new: &NewVersion<'_>) -> Result<Option<ImageVersion>> {
        let mut transaction = self.writer.begin().await?;
        let row = query(
            "UPDATE images SET state = 'UPDATING', last_version = last_version + 1, updated_at = $3
             WHERE account = $1 AND name = $2 AND state NOT IN ('CREATING', 'UPDATING')
             RETURNING last_version",
        )
        .bind(new.account.to_string())
        .bind(new.image.to_string())
        .bind(Timestamp::now().millis())
        .fetch_optional(&mut *transaction)
        .await?;
        add_version(transaction, new, row.map(Columns)).await
    }

    pub(crate) async fn image(
        &self,
        account: AccountId,
        name: &ImageName,
    ) -> Result<Option<ImageRecord>> {
        let select = query(
            "SELECT i.*,
                (SELECT MAX(version) FROM versions v
                 WHERE v.account = i.account AND v.image = i.name AND v.status = 'ACTIVE') AS latest_active,
                (SELECT MAX(version) FROM versions v
                 WHERE v.account = i.account AND v.image = i.name AND v.state = 'FAILED') AS latest_failed
             FROM images i WHERE account = $1 AND name = $2",
        );
        let row =
            select.bind(account.to_string()).bind(name.to_string()).fetch_optional(&self.reader);
        row.await?.map(Columns).map(ImageRecord::read).transpose()
    }

    /// The version asked for, or else the newest active one.
    pub(crate) async fn version(
        &self,
        account: AccountId,
        image: &ImageName,
        version: Option<ImageVersion>,
    ) -> Result<Option<VersionRecord>> {
        let row = query(
            "SELECT * FROM versions
             WHERE account = $1 AND image = $2 AND (version = $3 OR ($3 IS NULL AND status = 'ACTIVE'))
             ORDER BY version DESC LIMIT 1",
        )
        .bind(account.to_string())
        .bind(image.to_string())
        .bind(version.map(|version| i64::from(version.0)))
        .fetch_optional(&self.reader);
        row.await?.map(Columns).map(VersionRecord::read).transpose()
    }
}

/// `image` is the image's row as just changed, if it was.
async fn add_version(
    mut transaction: Transaction<'_, Any>,
    new: &NewVersion<'_>,
    image: Option<Columns>,
) -> Result<Option<ImageVersion>> {
    let Some(image) = image else { return Ok(None) };
    let version: u32 = image.number("last_version")?;
    query("INSERT INTO versions VALUES ($1, $2, $3, $4, 'PENDING', 'INACTIVE', NULL, $5, $6, $6)")
        .bind(new.account.to_string())
        .bind(new.image.to_string())
        .bind(i64::from(version))
        .bind(new.build.to_string())
        .bind(serde_json::to_string(new.spec)?)
        .bind(Timestamp::now().millis())
        .execute(&mut *transaction)
        .await?;
    transaction.commit().await?;
    Ok(Some(ImageVersion(version)))
}
