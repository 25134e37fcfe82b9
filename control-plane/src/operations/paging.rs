//! Pages of a listing. A token is the last item's sort key, sealed so that it cannot be forged.

use hearth_protocol::api::Page;
use hearth_protocol::{SealKey, Sealed};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Result, invalid};

const DEFAULT_SIZE: usize = 10;

#[derive(Serialize, Deserialize)]
struct After<K>(K);

impl<K: Serialize + DeserializeOwned> Sealed for After<K> {
    const PURPOSE: &'static str = "page";
}

/// The connectors' operations have other names for the same.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Paging {
    #[serde(alias = "MaxItems")]
    max_results: Option<usize>,
    #[serde(alias = "Marker")]
    next_token: Option<String>,
}

impl Paging {
    /// How many items to fetch: one more than a page, which tells whether another follows.
    pub(super) fn limit(&self) -> usize {
        self.max_results.unwrap_or(DEFAULT_SIZE) + 1
    }

    /// The sort key of the item after which this page begins.
    pub(super) fn after<K: Serialize + DeserializeOwned>(
        &self,
        key: &SealKey,
    ) -> Result<Option<K>> {
        let opened = self.next_token.as_ref().map(|token| key.open(token).map(|After(last)| last));
        opened.transpose().map_err(|_| invalid("The page token is not one that this listing gave."))
    }

    pub(super) fn page<T, K: Serialize + DeserializeOwned>(
        &self,
        key: &SealKey,
        mut items: Vec<T>,
        sort_key: fn(&T) -> K,
    ) -> Page<T> {
        let has_more = items.len() >= self.limit();
        items.truncate(self.limit() - 1);
        Page {
            next_token: items
                .last()
                .filter(|_| has_more)
                .map(|last| key.seal(&After(sort_key(last)))),
            items,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn key(secret: &str) -> SealKey {
        SealKey::derive(&secret.to_owned().into())
    }

    proptest! {
        #[test]
        fn pages_hold_each_item_once_and_only_our_tokens_open(count in 0..30u32, size in 1..8usize) {
            let (mut paging, mut seen) = (Paging { max_results: Some(size), next_token: None }, Vec::new());
            loop {
                let first = paging.after::<u32>(&key("a")).unwrap().map_or(0, |last| last + 1);
                let page = paging.page(&key("a"), (first..count).take(paging.limit()).collect(), |&it| it);
                prop_assert!(page.items.len() <= size);
                seen.extend(page.items);
                paging.next_token = page.next_token;
                if paging.next_token.is_none() {
                    break;
                }
                prop_assert!(paging.after::<u32>(&key("b")).is_err());
            }
            prop_assert_eq!(seen, Vec::from_iter(0..count));
        }
    }
}
