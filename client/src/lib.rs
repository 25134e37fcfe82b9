//! A typed client for Hearth's API and for the endpoints of its microVMs.

mod endpoint;
mod error;
mod images;
mod logins;
mod logs;
mod microvms;
mod package;
mod settings;
mod shell;
mod transport;

use std::time::{Duration, Instant};

pub use endpoint::App;
pub use error::Error;
pub use logs::Log;
pub use package::{zip_folder, zip_of_tar};
pub use settings::Settings;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone)]
pub struct Client {
    settings: Settings,
    http: reqwest::Client,
}

impl Client {
    pub fn new(settings: Settings) -> Result<Self> {
        Ok(Self { http: transport::http_client(&settings)?.build()?, settings })
    }

    pub fn region(&self) -> &str {
        &self.settings.region
    }
}

/// Asks until `check` gives a value: often at first, as most changes take milliseconds.
async fn poll<T, F: Future<Output = Result<Option<T>>>>(check: impl Fn() -> F) -> Result<T> {
    let started = Instant::now();
    loop {
        if let Some(value) = check().await? {
            return Ok(value);
        }
        let pause = Duration::from_millis(2) + started.elapsed() / 20;
        tokio::time::sleep(pause.min(Duration::from_millis(500))).await;
    }
}
