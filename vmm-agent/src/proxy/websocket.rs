//! What is particular to WebSocket handshakes: browsers cannot set headers, so the token and the
//! port may come as subprotocols.

use http::header::{self, HeaderMap, HeaderValue};

/// Says that the other two are there, and is the answer if the app picks no subprotocol.
const MARKER: &str = "lambda-microvms";
const TOKEN_PREFIX: &str = "lambda-microvms.authentication.";
const PORT_PREFIX: &str = "lambda-microvms.port.";

/// Hearth's own subprotocols, taken out of a request.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Offer {
    pub(crate) token: Option<String>,
    pub(super) port: Option<String>,
    has_marker: bool,
}

impl Offer {
    /// Leaves the app's own subprotocols in place. `None` if ours come without the marker.
    pub(crate) fn take(headers: &mut HeaderMap) -> Option<Self> {
        let (mut offer, mut others) = (Self::default(), Vec::new());
        let lists = headers
            .get_all(header::SEC_WEBSOCKET_PROTOCOL)
            .iter()
            .filter_map(|list| list.to_str().ok());
        for name in lists.flat_map(|list| list.split(',')).map(str::trim) {
            match (name.strip_prefix(TOKEN_PREFIX), name.strip_prefix(PORT_PREFIX)) {
                (Some(token), _) => offer.token = Some(token.into()),
                (_, Some(port)) => offer.port = Some(port.into()),
                _ if name == MARKER => offer.has_marker = true,
                _ => others.push(name),
            }
        }
        if !offer.has_marker {
            return (offer == Self::default()).then_some(offer);
        }
        match HeaderValue::try_from(others.join(", ")) {
            Ok(others) if !others.is_empty() => {
                headers.insert(header::SEC_WEBSOCKET_PROTOCOL, others)
            }
            _ => headers.remove(header::SEC_WEBSOCKET_PROTOCOL),
        };
        Some(offer)
    }

    /// A browser that offered subprotocols fails a handshake that picks none.
    pub(super) fn complete(&self, answer: &mut HeaderMap) {
        if self.has_marker {
            answer
                .entry(header::SEC_WEBSOCKET_PROTOCOL)
                .or_insert(HeaderValue::from_static(MARKER));
        }
    }
}

pub(super) fn is_handshake(headers: &HeaderMap) -> bool {
    headers.get(header::UPGRADE).is_some_and(|it| it.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

/// The two headers that a proxy must set anew on each hop, in both directions.
pub(super) fn mark_upgrade(headers: &mut HeaderMap) {
    headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
    headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn the_app_sees_its_own_subprotocols_and_never_the_token(
            names in Just(vec![MARKER, "lambda-microvms.authentication.T", "chat", "lambda-microvms.port.9"]).prop_shuffle(),
            split in 1..4usize,
        ) {
            let lists = [&names[..split], &names[split..]].map(|list| list.join(" , ").parse().unwrap());
            let mut headers = lists.into_iter().map(|list| (header::SEC_WEBSOCKET_PROTOCOL, list)).collect();
            let offer = Offer::take(&mut headers).unwrap();
            prop_assert_eq!((offer.token.as_deref(), offer.port.as_deref()), (Some("T"), Some("9")));
            prop_assert_eq!(headers.values().collect::<Vec<_>>(), ["chat"]);
        }
    }
}
