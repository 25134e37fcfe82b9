//! Whose build runs next.

use std::collections::HashMap;
use std::sync::Arc;

use hearth_protocol::AccountId;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

/// An account's builds queue among themselves first, so its backlog holds others up for one round.
pub(crate) struct Turns {
    at_once: usize,
    all: Semaphore,
    by_account: Mutex<HashMap<AccountId, Arc<Semaphore>>>,
}

impl Turns {
    pub(crate) fn new(at_once: usize) -> Self {
        Self { at_once, all: Semaphore::new(at_once), by_account: Mutex::default() }
    }

    /// The turn lasts until what this returns is dropped.
    pub(super) async fn take(&self, account: AccountId) -> impl Sized {
        let new = || Arc::new(Semaphore::new(self.at_once));
        let own = Arc::clone(self.by_account.lock().entry(account).or_insert_with(new));
        (own.acquire_owned().await, self.all.acquire().await)
    }
}
