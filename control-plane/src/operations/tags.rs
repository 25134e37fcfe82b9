//! Tags, which images and connectors take.

use hearth_protocol::api::{Empty, ErrorKind, Tags};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Plane, connectors, images};
use crate::Caller;
use crate::error::{Error, Result};
use crate::store::Tagged;

/// As on AWS.
pub(super) const MOST_TAGS: usize = 50;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Input {
    resource: String,
    /// To add, or to change.
    #[serde(default)]
    tags: Tags,
    /// To remove.
    #[serde(default)]
    tag_keys: Vec<String>,
}

pub(crate) async fn list(plane: Plane, caller: Caller, input: Input) -> Result<Value> {
    Ok(json!({ "Tags": find(&plane, &caller, &input.resource).await?.2 }))
}

pub(crate) async fn change(plane: Plane, caller: Caller, input: Input) -> Result<Empty> {
    loop {
        let (kind, name, old) = find(&plane, &caller, &input.resource).await?;
        let mut new = old.clone();
        new.retain(|key, _| !input.tag_keys.contains(key));
        new.extend(input.tags.clone());
        if new.len() > MOST_TAGS.max(old.len()) {
            return Err(ErrorKind::InvalidParameterValue
                .because(format!("A resource may have {MOST_TAGS} tags at most."))
                .into());
        }
        if plane.store.replace_tags(caller.account, kind, &name, &old, &new).await? {
            return Ok(Empty {});
        }
    }
}

async fn find(plane: &Plane, caller: &Caller, arn: &str) -> Result<(Tagged, String, Tags)> {
    if arn.contains(":network-connector:") {
        let (connector, _) = connectors::find(plane, caller, arn).await?;
        return Ok((Tagged::Connector, connector.id, connector.tags));
    }
    let image =
        images::find(plane, caller, &caller.image_name(arn)?).await.map_err(Error::capitalized)?;
    Ok((Tagged::Image, image.name.to_string(), image.tags.unwrap_or_default()))
}
