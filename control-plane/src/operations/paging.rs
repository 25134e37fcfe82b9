//! Pages of a listing. A token is the last item's sort key, sealed so that it cannot be forged.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use hearth_protocol::Secret;
use hearth_protocol::api::Page;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Result, invalid};

const DEFAULT_SIZE: usize = 10;

pub(crate) struct PageKey([u8; blake3::KEY_LEN]);

impl PageKey {
    pub(crate) fn derive(secret: &Secret) -> Self {
        Self(blake3::derive_key("hearth page token 1", secret.expose().as_bytes()))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Paging {
    max_results: Option<usize>,
    next_token: Option<String>,
}

impl Paging {
    /// How many items to fetch: one more than a page, which tells whether another follows.
    pub(super) fn limit(&self) -> usize {
        self.max_results.unwrap_or(DEFAULT_SIZE) + 1
    }

    /// The sort key of the item after which this page begins.
    pub(super) fn after<K: DeserializeOwned>(&self, key: &PageKey) -> Result<Option<K>> {
        let open = |token: &String| {
            let sealed = BASE64.decode(token).ok()?;
            let (tag, position) = sealed.split_first_chunk::<{ blake3::OUT_LEN }>()?;
            (blake3::keyed_hash(&key.0, position) == *tag)
                .then(|| serde_json::from_slice(position).ok())?
        };
        let forged = || invalid("The nextToken is not one that this listing gave.");
        self.next_token.as_ref().map(|token| open(token).ok_or_else(forged)).transpose()
    }

    pub(super) fn page<T, K: Serialize>(
        &self,
        key: &PageKey,
        mut items: Vec<T>,
        sort_key: fn(&T) -> K,
    ) -> Page<T> {
        let has_more = items.len() >= self.limit();
        items.truncate(self.limit() - 1);
        let next_token = items.last().filter(|_| has_more).map(|last| {
            let position = serde_json::to_vec(&sort_key(last)).expect("a sort key is plain data");
            BASE64.encode([blake3::keyed_hash(&key.0, &position).as_slice(), &position].concat())
        });
        Page { items, next_token }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn key(secret: &str) -> PageKey {
        PageKey::derive(&secret.to_owned().into())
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
