//! A lock for each key, which exists only while it is wanted.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Weak};

use tokio::sync::{Mutex, OwnedMutexGuard};

pub(super) struct Locks<K>(parking_lot::Mutex<HashMap<K, Weak<Mutex<()>>>>);

impl<K> Default for Locks<K> {
    fn default() -> Self {
        Self(Default::default())
    }
}

impl<K: Eq + Hash> Locks<K> {
    pub(super) fn lock(&self, key: K) -> impl Future<Output = OwnedMutexGuard<()>> + use<K> {
        let mut all = self.0.lock();
        all.retain(|_, lock| lock.strong_count() > 0);
        let lock = all.get(&key).and_then(Weak::upgrade).unwrap_or_default();
        all.insert(key, Arc::downgrade(&lock));
        lock.lock_owned()
    }

    pub(super) fn is_wanted(&self, key: &K) -> bool {
        self.0.lock().get(key).is_some_and(|lock| lock.strong_count() > 0)
    }
}
