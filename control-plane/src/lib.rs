//! Hearth's API. It authenticates, validates and records, and gives orders to a [`Host`].
//!
//! A request passes through `http` (signature, route, body), `model` (AWS's constraints) and
//! `operations` (its meaning), which use the `store`. What the host reports comes back through
//! `events`.
//!
//! [`Host`]: hearth_protocol::host::Host

mod error;
mod events;
mod http;
mod model;
mod operations;
mod store;

use std::sync::Arc;

use anyhow::Result;
use hearth_protocol::host::{Host, Sequence};
use hearth_protocol::token::TokenKey;
use hearth_protocol::{AccountId, Secret};
use object_store::ObjectStore;
use tokio::net::TcpListener;
use tokio::sync::watch;

use self::operations::PageKey;
pub use self::store::{AccessKey, Store};

pub struct Setup {
    pub store: Store,
    /// Holds the bytes of S3 objects. The host reads zips from the same one.
    pub blobs: Arc<dyn ObjectStore>,
    pub host: Arc<dyn Host>,
    /// The port in the endpoint of each new microVM.
    pub endpoint_port: u16,
}

pub struct ControlPlane {
    store: Store,
    blobs: Arc<dyn ObjectStore>,
    host: Arc<dyn Host>,
    endpoint_port: u16,
    token_key: TokenKey,
    page_key: PageKey,
    /// The newest of the host's events that the store reflects.
    applied: watch::Sender<Sequence>,
}

/// Who signed a request. Resources belong to no region: their ARNs name the caller's.
#[derive(Clone, Debug)]
struct Caller {
    account: AccountId,
    region: String,
}

impl ControlPlane {
    /// Returns once the store agrees with what the host has.
    pub async fn start(Setup { store, blobs, host, endpoint_port }: Setup) -> Result<Arc<Self>> {
        let secret: Secret = store.token_secret().await?;
        let plane = Arc::new(Self {
            store,
            blobs,
            host,
            endpoint_port,
            token_key: TokenKey::derive(&secret),
            page_key: PageKey::derive(&secret),
            applied: watch::Sender::default(),
        });
        plane.apply_next_events().await?;
        tokio::spawn(Arc::clone(&plane).follow_host());
        Ok(plane)
    }

    /// Serves the API for as long as this is polled.
    pub async fn serve(self: Arc<Self>, listener: TcpListener) {
        http::serve(self, listener).await;
    }
}
