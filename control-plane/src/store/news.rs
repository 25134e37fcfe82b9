//! Messages to all control planes that are up, which are in no table and no backup.

use anyhow::{Result, ensure};
use hearth_protocol::api::ErrorKind;
use sqlx::postgres::PgListener;
use sqlx::query;

use super::Store;

const CHANNEL: &str = "hearth";
/// PostgreSQL's limit.
const MOST_BYTES: usize = 7999;

impl Store {
    /// With SQLite there is nobody to tell.
    pub(crate) async fn broadcast(&self, news: &str) -> Result<()> {
        if self.shared_url.is_some() {
            let too_long =
                || ErrorKind::Validation.because("A cluster takes 7 KiB at most for this.");
            ensure!(news.len() <= MOST_BYTES, too_long());
            let notify = query("SELECT 1 FROM pg_notify($1, $2)").bind(CHANNEL).bind(news);
            notify.execute(&self.writer).await?;
        }
        Ok(())
    }

    /// Returns when it cannot listen.
    pub(crate) async fn listen(&self, hear: impl Fn(&str)) -> Result<()> {
        let Some(url) = &self.shared_url else { return std::future::pending().await };
        let mut listener = PgListener::connect(url.expose()).await?;
        listener.listen(CHANNEL).await?;
        loop {
            hear(listener.recv().await?.payload());
        }
    }
}
