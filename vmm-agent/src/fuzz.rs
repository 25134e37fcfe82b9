//! What `cargo xtask fuzz` feeds here. It panics if a reader has broken its promise.

use futures::FutureExt;
use http::header::{COOKIE, SEC_WEBSOCKET_PROTOCOL, SET_COOKIE};
use http::{HeaderMap, HeaderValue};
use tokio::io::AsyncReadExt;

use crate::guest::frames::Metered;
use crate::proxy::link::{guard_cookie, take_cookie};
use crate::proxy::websocket::Offer;

/// As a guest's frames, and as each header that the proxy takes a credential from.
pub fn traffic(bytes: &[u8]) {
    let passes = |cut| {
        let (first, second) = bytes.split_at(cut);
        let mut link = Metered::new(first.chain(second));
        link.read_to_end(&mut Vec::new()).now_or_never().map(|it| it.is_ok())
    };
    assert_eq!(passes(0), passes(bytes.len() / 2));

    let Ok(value) = HeaderValue::from_bytes(bytes) else { return };
    let names = [COOKIE, SEC_WEBSOCKET_PROTOCOL, SET_COOKIE];
    let mut headers: HeaderMap = names.into_iter().map(|name| (name, value.clone())).collect();
    guard_cookie(&mut headers);
    take_cookie(&mut headers);
    assert!(take_cookie(&mut headers).is_none());
    if Offer::take(&mut headers).is_some() {
        assert!(Offer::take(&mut headers).is_some_and(|it| it.token.is_none()));
    }
}
