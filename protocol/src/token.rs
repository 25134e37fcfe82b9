//! Endpoint tokens: `<claims>.<tag>`, both in unpadded URL-safe base64.
//!
//! The proxy checks one with the key alone, so traffic never touches the database. The alphabet is
//! valid in a header and in a WebSocket subprotocol name.

use std::ops::RangeInclusive;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use serde::{Deserialize, Serialize};

use crate::{Endpoint, MicrovmId, Secret, Timestamp};

/// The request header that carries a token, spelled as in AWS's answers.
pub const TOKEN_HEADER: &str = "X-aws-proxy-auth";
/// The request header that picks the guest's port.
pub const PORT_HEADER: &str = "x-aws-proxy-port";
/// The response header that marks a failure as the proxy's and not the app's.
pub const ERROR_HEADER: &str = "x-aws-proxy-error";
/// The guest's port for a request that names none.
pub const DEFAULT_PORT: u16 = 8080;

/// What the holder of a token may do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claims {
    pub microvm: MicrovmId,
    pub endpoint: Endpoint,
    pub ports: Ports,
    pub expires_at: Timestamp,
}

/// Pairs of first and last port.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ports(Vec<(u16, u16)>);

impl Ports {
    pub fn contains(&self, port: u16) -> bool {
        self.0.iter().any(|&(first, last)| (first..=last).contains(&port))
    }
}

impl FromIterator<RangeInclusive<u16>> for Ports {
    fn from_iter<I: IntoIterator<Item = RangeInclusive<u16>>>(ranges: I) -> Self {
        Self(ranges.into_iter().map(RangeInclusive::into_inner).collect())
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TokenError {
    #[error("this is not a token")]
    Malformed,
    #[error("this token was not made with this key")]
    Forged,
    #[error("this token has expired")]
    Expired,
}

#[derive(Clone)]
pub struct TokenKey([u8; blake3::KEY_LEN]);

impl TokenKey {
    pub fn derive(secret: &Secret) -> Self {
        Self(blake3::derive_key("hearth endpoint token 1", secret.expose().as_bytes()))
    }

    pub fn mint(&self, claims: &Claims) -> String {
        let claims = serde_json::to_vec(claims).expect("claims are plain data");
        let tag = blake3::keyed_hash(&self.0, &claims);
        format!("{}.{}", BASE64.encode(claims), BASE64.encode(tag.as_bytes()))
    }

    pub fn verify(&self, token: &str, now: Timestamp) -> Result<Claims, TokenError> {
        let decode = |part| BASE64.decode(part).map_err(|_| TokenError::Malformed);
        let (claims, tag) = token.split_once('.').ok_or(TokenError::Malformed)?;
        let (claims, tag) = (decode(claims)?, decode(tag)?);
        // `blake3::Hash` compares in constant time.
        if blake3::keyed_hash(&self.0, &claims) != *tag {
            return Err(TokenError::Forged);
        }
        let claims: Claims = serde_json::from_slice(&claims).map_err(|_| TokenError::Malformed)?;
        if now >= claims.expires_at {
            return Err(TokenError::Expired);
        }
        Ok(claims)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::Index;

    use super::*;

    const EXPIRY: i64 = 1_800_000_000_123;

    fn key(secret: &str) -> TokenKey {
        TokenKey::derive(&secret.to_owned().into())
    }

    fn before_expiry() -> Timestamp {
        Timestamp::from_millis(EXPIRY - 1)
    }

    fn claims() -> impl Strategy<Value = Claims> {
        prop::collection::vec(any::<(u16, u16)>(), 1..8).prop_map(|ports| Claims {
            microvm: "microvm-9c5b94b1-35ad-49bb-b118-8e8fc24abf80".parse().unwrap(),
            endpoint: "127.3.4.5".parse().unwrap(),
            ports: Ports(ports),
            expires_at: Timestamp::from_millis(EXPIRY),
        })
    }

    proptest! {
        #[test]
        fn a_token_holds_its_claims_until_it_expires(claims in claims()) {
            let token = key("a").mint(&claims);
            prop_assert_eq!(key("a").verify(&token, claims.expires_at), Err(TokenError::Expired));
            prop_assert_eq!(key("a").verify(&token, before_expiry()), Ok(claims));
        }

        #[test]
        fn another_key_refuses_it(claims in claims()) {
            let token = key("a").mint(&claims);
            prop_assert_eq!(key("b").verify(&token, before_expiry()), Err(TokenError::Forged));
        }

        #[test]
        fn any_edit_or_cut_spoils_it(claims in claims(), at: Index, letter in "[ -~]") {
            let token = key("a").mint(&claims);
            let at = at.index(token.len());
            let mut edited = token.clone();
            edited.replace_range(at..=at, &letter);
            prop_assert_eq!(key("a").verify(&edited, before_expiry()).is_ok(), edited == token);
            prop_assert!(key("a").verify(&token[..at], before_expiry()).is_err());
        }
    }
}
