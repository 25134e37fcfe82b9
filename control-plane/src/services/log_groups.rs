//! The two operations of CloudWatch Logs that change a group. Output makes one by itself.

use hearth_protocol::api::{ErrorKind, RETENTION_DAYS};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::error::{Result, not_found};
use crate::{Caller, Plane};

const LONGEST_NAME: usize = 512;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Input {
    log_group_name: String,
    retention_in_days: Option<u32>,
}

pub(super) async fn retain(plane: &Plane, caller: &Caller, input: Input) -> Result<Value> {
    let Input { log_group_name: group, retention_in_days: days } = input;
    if group.len() > LONGEST_NAME || !days.is_some_and(|it| RETENTION_DAYS.contains(&it)) {
        let message = format!(
            "It takes a name of {LONGEST_NAME} bytes at most, and a retentionInDays of {RETENTION_DAYS:?}."
        );
        return Err(ErrorKind::InvalidParameter.because(message).into());
    }
    plane.store.set_log_retention(caller.account, &group, days).await?;
    Ok(json!({}))
}

pub(super) async fn delete(plane: &Plane, caller: &Caller, input: Input) -> Result<Value> {
    let existed = plane.store.delete_log_group(caller.account, &input.log_group_name).await?;
    existed.then(|| json!({})).ok_or_else(|| not_found("The specified log group does not exist."))
}
