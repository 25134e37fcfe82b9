//! The managed base image. Its versions are AWS's names, and all stand for the same guest here.

use hearth_protocol::Timestamp;
use hearth_protocol::api::{Architecture, CpuConfiguration, Page, base_image_arn};
use serde_json::{Value, json};

use super::Plane;
use super::images::OnImage;
use super::paging::Paging;
use crate::Caller;
use crate::error::{Result, not_found};

const NEWEST_VERSION: u32 = 1;
/// 2026-06-22, when AWS's service opened.
const PUBLISHED_MILLIS: i64 = 1_782_086_400_000;

fn summary(caller: &Caller) -> Value {
    let published = Timestamp::from_millis(PUBLISHED_MILLIS);
    json!({ "imageArn": base_image_arn(&caller.region), "createdAt": published, "updatedAt": published })
}

pub(crate) async fn list(plane: Plane, caller: Caller, paging: Paging) -> Result<Page<Value>> {
    paging.after::<()>(&plane.seal_key)?;
    Ok(Page { items: vec![summary(&caller)], next_token: None })
}

pub(crate) async fn versions(
    plane: Plane,
    caller: Caller,
    input: OnImage<Paging>,
) -> Result<Page<Value>> {
    if !input.image_identifier.ends_with(":aws:microvm-image:al2023-1") {
        return Err(not_found(format!(
            "Managed MicroVM image not found: {}",
            input.image_identifier
        )));
    }
    let before = input.rest.after(&plane.seal_key)?.unwrap_or(NEWEST_VERSION + 1);
    let page = input.rest.page(&plane.seal_key, (0..before).rev().collect(), |&last| last);
    Ok(page.map(|number| {
        let mut version = summary(&caller);
        version["imageVersion"] = number.to_string().into();
        version["status"] = "AVAILABLE".into();
        version["supportedCpuConfigurations"] =
            json!([CpuConfiguration { architecture: Architecture::X86_64 }]);
        version
    }))
}
