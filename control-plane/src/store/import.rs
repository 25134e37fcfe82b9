//! Copies a single machine's records into a new cluster's database.

use anyhow::{Result, ensure};
use futures::TryStreamExt;
use hearth_protocol::{Endpoint, HostId};
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, AssertSqlSafe, Column, Row, ValueRef, query};

use super::Store;
use super::row::Columns;
use crate::Config;

const ROWS_AT_ONCE: usize = 200;

impl Store {
    /// Whether that host's records are here already. Fails if any others are.
    pub async fn has_imported(&self, host: HostId) -> Result<bool> {
        let is_here = self.hosts().await?.iter().any(|it| it.id == host);
        ensure!(
            is_here || self.keys().await?.is_empty(),
            "the database is in use. Import into a new one, before any control plane starts on it"
        );
        Ok(is_here)
    }

    /// All or nothing. Returns how many microVMs got a new endpoint, as theirs was not in the domain.
    pub async fn import(&self, single: &Self, host: HostId, config: &Config) -> Result<usize> {
        let mut transaction = self.writer.begin().await?;
        let tables = query(
            "SELECT name FROM sqlite_master WHERE type = 'table' AND name <> '_sqlx_migrations'",
        );
        for table in tables.fetch_all(&single.reader).await? {
            let table = Columns(table).text::<String>("name")?;
            let rows = query(AssertSqlSafe(format!("SELECT * FROM {table}"))).fetch(&single.reader);
            let mut batches = rows.try_chunks(ROWS_AT_ONCE);
            while let Some(rows) = batches.try_next().await.map_err(|it| it.1)? {
                insert(&mut transaction, &table, &rows).await?;
            }
        }
        for statement in [
            "INSERT INTO hosts (id) VALUES ($1)",
            "UPDATE microvms SET host = $1",
            "UPDATE versions SET host = $1",
        ] {
            query(statement).bind(host.to_string()).execute(&mut *transaction).await?;
        }
        let renamed = rename_endpoints(&mut transaction, config).await?;
        transaction.commit().await?;
        Ok(renamed)
    }
}

/// Every column is a number or text.
async fn insert(database: &mut AnyConnection, table: &str, rows: &[AnyRow]) -> Result<()> {
    let (mut tuples, mut cells) = (Vec::new(), Vec::new());
    for row in rows {
        let mut places = Vec::new();
        for column in 0..row.len() {
            // A null that is bound has a type, which might not be the column's.
            if row.try_get_raw(column)?.is_null() {
                places.push("NULL".into());
            } else {
                cells.push((row, column));
                places.push(format!("${}", cells.len()));
            }
        }
        tuples.push(format!("({})", places.join(", ")));
    }
    let names = rows.iter().take(1).flat_map(Row::columns).map(Column::name);
    let names = Vec::from_iter(names).join(", ");
    let statement = format!("INSERT INTO {table} ({names}) VALUES {}", tuples.join(", "));
    let mut insert = query(AssertSqlSafe(statement)).persistent(false);
    for (row, column) in cells {
        insert = match row.try_get::<i64, _>(column) {
            Ok(number) => insert.bind(number),
            Err(_) => insert.bind(super::storable(&row.try_get::<String, _>(column)?)),
        };
    }
    Ok(insert.execute(database).await.map(drop)?)
}

async fn rename_endpoints(database: &mut AnyConnection, config: &Config) -> Result<usize> {
    let after_the_name =
        |endpoint: &Endpoint| endpoint.to_string().split_once('.').map(|it| it.1.to_owned());
    let (live, mut count) =
        (query("SELECT id, endpoint FROM microvms WHERE terminated_at IS NULL"), 0);
    for row in live.fetch_all(&mut *database).await?.into_iter().map(Columns) {
        let new = config.new_endpoint();
        if after_the_name(&row.text("endpoint")?) != after_the_name(&new) {
            let update = query("UPDATE microvms SET endpoint = $2 WHERE id = $1");
            update
                .bind(row.text::<String>("id")?)
                .bind(new.to_string())
                .execute(&mut *database)
                .await?;
            count += 1;
        }
    }
    Ok(count)
}
