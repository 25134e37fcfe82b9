//! Values that we hand out and later take back, with proof that nobody changed them.
//!
//! The form is `<JSON>.<tag>`, both in unpadded URL-safe base64, which is valid in a header, a
//! query and a WebSocket subprotocol's name. Anyone can read the value.

use std::sync::{Arc, PoisonError, RwLock};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Secret;

/// A type that can be sealed.
pub trait Sealed: Serialize + DeserializeOwned {
    /// Keeps a value of one type from passing for one of another.
    const PURPOSE: &'static str;
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SealError {
    #[error("this is not a token")]
    Malformed,
    #[error("this token was not made with this key")]
    Forged,
}

type Key = [u8; blake3::KEY_LEN];

/// Its clones follow it through a rotation.
#[derive(Clone)]
pub struct SealKey(Arc<RwLock<Keys>>);

#[derive(Clone, Copy)]
struct Keys {
    current: Key,
    /// What it has sealed still opens.
    former: Option<Key>,
}

impl SealKey {
    pub fn derive(secret: &Secret) -> Self {
        Self(Arc::new(RwLock::new(Keys { current: key(secret), former: None })))
    }

    pub fn rotate(&self, current: &Secret, former: Option<&Secret>) {
        let keys = Keys { current: key(current), former: former.map(key) };
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = keys;
    }

    pub fn seal<T: Sealed>(&self, value: &T) -> String {
        let json = serde_json::to_vec(value).expect("a sealed value is plain data");
        let tag = tag(&self.keys().current, T::PURPOSE, &json);
        format!("{}.{}", BASE64.encode(json), BASE64.encode(tag.as_bytes()))
    }

    pub fn open<T: Sealed>(&self, sealed: &str) -> Result<T, SealError> {
        let decode = |part| BASE64.decode(part).map_err(|_| SealError::Malformed);
        let (json, given) = sealed.split_once('.').ok_or(SealError::Malformed)?;
        let (json, given, Keys { current, former }) = (decode(json)?, decode(given)?, self.keys());
        // `blake3::Hash` compares in constant time.
        if ![current].iter().chain(&former).any(|key| tag(key, T::PURPOSE, &json) == *given) {
            return Err(SealError::Forged);
        }
        serde_json::from_slice(&json).map_err(|_| SealError::Malformed)
    }

    /// A secret that follows from the current key and `name`, and so needs no storing.
    pub fn secret_for(&self, name: &str) -> Secret {
        BASE64.encode(tag(&self.keys().current, "secret", name.as_bytes()).as_bytes()).into()
    }

    fn keys(&self) -> Keys {
        *self.0.read().unwrap_or_else(PoisonError::into_inner)
    }
}

fn key(secret: &Secret) -> Key {
    blake3::derive_key("hearth seal 1", secret.expose().as_bytes())
}

fn tag(key: &Key, purpose: &str, content: &[u8]) -> blake3::Hash {
    let key = blake3::keyed_hash(key, purpose.as_bytes());
    blake3::keyed_hash(key.as_bytes(), content)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::Index;
    use serde::Deserialize;

    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Note<const IS_OTHER: bool = false>(String);

    impl<const IS_OTHER: bool> Sealed for Note<IS_OTHER> {
        const PURPOSE: &str = if IS_OTHER { "other" } else { "note" };
    }

    fn key(secret: &str) -> SealKey {
        SealKey::derive(&secret.to_owned().into())
    }

    proptest! {
        #[test]
        fn a_token_opens_with_its_own_key_and_purpose_only(text: String) {
            let token = key("a").seal(&Note::<false>(text.clone()));
            prop_assert_eq!(key("a").open::<Note>(&token), Ok(Note(text)));
            prop_assert_eq!(key("b").open::<Note>(&token), Err(SealError::Forged));
            prop_assert_eq!(key("a").open::<Note<true>>(&token), Err(SealError::Forged));
        }

        #[test]
        fn any_edit_or_cut_spoils_it(text: String, at: Index, letter in "[ -~]") {
            let token = key("a").seal(&Note::<false>(text));
            let at = at.index(token.len());
            let mut edited = token.clone();
            edited.replace_range(at..=at, &letter);
            prop_assert_eq!(key("a").open::<Note>(&edited).is_ok(), edited == token);
            prop_assert!(key("a").open::<Note>(&token[..at]).is_err());
        }
    }
}
