//! The records. All SQL is here, in the dialect that SQLite and PostgreSQL share.

mod client_tokens;
mod connectors;
mod events;
mod images;
mod keys;
mod log_removal;
mod logins;
mod logs;
mod microvms;
mod objects;
mod roles;
mod row;
mod tags;
mod versions;

use std::path::Path;

use anyhow::{Context, Result};
use sqlx::any::AnyPoolOptions;
use sqlx::migrate::{Migration, MigrationType, Migrator};
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{AnyPool, ConnectOptions, SqlSafeStr};

pub(crate) use self::client_tokens::{ClientToken, Earlier};
pub(crate) use self::connectors::{Configuration, ConnectorRecord, ConnectorVersion};
pub(crate) use self::images::ImageRecord;
pub use self::keys::{AccessKey, FIRST_ACCOUNT, KeySummary};
pub(crate) use self::logs::{LogEvent, LogRange, LogStream};
pub(crate) use self::microvms::{MicrovmFilter, MicrovmRecord, MicrovmSettings};
pub(crate) use self::objects::{ObjectName, ObjectRecord, UploadId};
pub(crate) use self::tags::Tagged;
pub(crate) use self::versions::{NewVersion, VersionRecord};

/// Never edit one that has been released: its checksum is in users' databases.
const MIGRATIONS: [(i64, &str); 1] = [(1, include_str!("../../migrations/1_first.sql"))];
const READERS: u32 = 4;

#[derive(Clone)]
pub struct Store {
    reader: AnyPool,
    /// SQLite takes one writer at a time. Queueing here beats its own sleeping and retrying.
    writer: AnyPool,
}

impl Store {
    pub async fn open_sqlite(file: &Path) -> Result<Self> {
        sqlx::any::install_default_drivers();
        let url = SqliteConnectOptions::new().filename(file).create_if_missing(true).to_url_lossy();
        let pool = |connections| {
            let options = AnyPoolOptions::new().max_connections(connections);
            options.test_before_acquire(false).idle_timeout(None).max_lifetime(None)
        };
        let open = async {
            let writer = pool(1).connect(url.as_str()).await?;
            // `synchronous` stays FULL: a microVM that was acknowledged outlasts a power cut.
            sqlx::raw_sql("PRAGMA journal_mode = WAL").execute(&writer).await?;
            let migrations = MIGRATIONS.map(|(version, sql)| {
                Migration::new(version, "".into(), MigrationType::Simple, sql.into_sql_str(), false)
            });
            Migrator::with_migrations(migrations.into()).run(&writer).await?;
            anyhow::Ok(Self { reader: pool(READERS).connect(url.as_str()).await?, writer })
        };
        open.await.with_context(|| format!("opening the database {}", file.display()))
    }
}
