//! Ways to do blocking work without holding up the async runtime.

use anyhow::{Context, Result};

/// Runs `work` on a shared thread.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await?
}

/// Runs `work` on a thread that ends with it, so it is free to change that thread's namespaces.
pub(crate) async fn on_own_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (done, result) = tokio::sync::oneshot::channel();
    std::thread::Builder::new().spawn(move || done.send(work()).ok())?;
    result.await.context("a helper thread panicked")?
}
