//! Orders that wait for their host, however long it is away.

use anyhow::Result;
use hearth_protocol::HostId;
use hearth_protocol::host::Order;
use sqlx::{AnyConnection, query};
use uuid::Uuid;

use super::Store;
use super::row::Columns;

/// A host that is removed ends all that it has, and so gets none. Nor does a single machine.
pub(super) async fn add(database: &mut AnyConnection, host: HostId, errand: &Order) -> Result<()> {
    query("INSERT INTO errands SELECT id, $2, $3 FROM hosts WHERE id = $1 AND state <> 'REMOVED'")
        .bind(host.to_string())
        .bind(Uuid::new_v4().to_string())
        .bind(serde_json::to_string(errand)?)
        .execute(database)
        .await?;
    Ok(())
}

impl Store {
    /// Forgets those that are `done`, and returns some of the others, each with its ID.
    pub(crate) async fn errands(
        &self,
        host: HostId,
        done: Vec<String>,
    ) -> Result<Vec<(String, Order)>> {
        for id in done {
            let delete = query("DELETE FROM errands WHERE host = $1 AND id = $2");
            delete.bind(host.to_string()).bind(id).execute(&self.writer).await?;
        }
        let select =
            query("SELECT * FROM errands WHERE host = $1 LIMIT 200").bind(host.to_string());
        let rows = select.fetch_all(&self.reader).await?.into_iter().map(Columns);
        rows.map(|row| Ok((row.text("id")?, row.json("errand")?))).collect()
    }

    /// Has hosts remove the snapshots that nothing uses any more.
    pub(crate) async fn order_discards(&self) -> Result<()> {
        let mut transaction = self.writer.begin().await?;
        let unused = query(
            "DELETE FROM cached_builds
             WHERE NOT EXISTS (SELECT 1 FROM versions v WHERE v.build = cached_builds.build)
                AND NOT EXISTS (SELECT 1 FROM doomed_builds d WHERE d.build = cached_builds.build)
             RETURNING *",
        );
        for row in unused.fetch_all(&mut *transaction).await?.into_iter().map(Columns) {
            add(&mut transaction, row.text("host")?, &Order::Discard(row.text("build")?)).await?;
        }
        Ok(transaction.commit().await?)
    }
}
