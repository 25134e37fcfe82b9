//! What `cargo xtask fuzz` feeds here. It panics if a reader has broken its promise.

use std::time::{Duration, UNIX_EPOCH};

use hearth_protocol::{AccountId, Allowed, ImageName, MicrovmRef, SealKey, Sealed, Secret};
use serde::{Deserialize, Serialize};

use crate::AccessKey;
use crate::http::signature::Claim;
use crate::services::log_filter::Filter;

/// 2027-01-02, the day that the seed is dated.
const NOW: Duration = Duration::from_secs(1_798_848_000);

#[derive(Serialize, Deserialize)]
struct Anything;

impl Sealed for Anything {
    const PURPOSE: &str = "fuzz";
}

/// The parts of a request, one on each line: its URI, authorization and date, and any names.
pub fn request(text: &str) {
    let secret = Secret::from("unknown to the fuzzer".to_owned());
    let mut lines = text.lines();
    let [uri, authorization, date] = [(); 3].map(|()| lines.next().unwrap_or_default());
    let request =
        http::Request::get(uri).header("host", "a").header("authorization", authorization);
    if let Ok((head, ())) = request.header("x-amz-date", date).body(()).map(|it| it.into_parts())
        && let Ok(claim) = Claim::read(&head.headers)
    {
        let key = AccessKey {
            id: claim.key_id.clone(),
            secret: secret.clone(),
            account: AccountId::ZERO,
        };
        assert!(claim.verify(&key, &head, b"", UNIX_EPOCH + NOW).is_err());
    }
    for line in lines {
        let _ = Filter::parse(line).map(|it| it.matches(uri));
        let _ = (line.parse::<MicrovmRef>(), line.parse::<ImageName>());
        assert!(SealKey::derive(&secret).open::<Anything>(line).is_err());
        if let Ok(allowed) = line.parse::<Allowed>() {
            assert_eq!(allowed.to_string().parse().ok(), Some(allowed));
        }
    }
}
