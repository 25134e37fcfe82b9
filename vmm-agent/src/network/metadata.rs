//! A slot's metadata address. Until a microVM takes the slot, it hangs up on every caller.

use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::future::BoxFuture;
use hearth_protocol::guest::METADATA_ADDRESS;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

pub(super) const PORT: u16 = 80;
const MOST_CONNECTIONS: usize = 32;
const CONNECTION_LIFETIME: Duration = Duration::from_secs(30);

pub(crate) type Handler = Box<dyn Fn(TcpStream) -> BoxFuture<'static, ()> + Send + Sync>;

pub(super) struct MetadataPort {
    handler: Arc<OnceLock<Handler>>,
    _task: AbortOnDropHandle<()>,
}

impl MetadataPort {
    /// Binds in this thread's namespace, and serves on its runtime until it is dropped.
    pub(super) fn open() -> io::Result<Self> {
        let listener = std::net::TcpListener::bind((METADATA_ADDRESS, PORT))?;
        listener.set_nonblocking(true)?;
        let (listener, handler) =
            (TcpListener::from_std(listener)?, Arc::new(OnceLock::<Handler>::new()));
        let current = Arc::clone(&handler);
        let serve = async move {
            let mut connections = JoinSet::new();
            loop {
                tokio::select! {
                    Ok((guest, _)) = listener.accept(), if connections.len() < MOST_CONNECTIONS => {
                        if let Some(handle) = current.get() {
                            connections.spawn(timeout(CONNECTION_LIFETIME, handle(guest)));
                        }
                    }
                    Some(_) = connections.join_next() => {}
                    else => sleep(Duration::from_secs(1)).await,
                }
            }
        };
        Ok(Self { handler, _task: AbortOnDropHandle::new(tokio::spawn(serve)) })
    }

    pub(super) fn answer_with(&self, handler: Handler) {
        let _ = self.handler.set(handler);
    }
}
