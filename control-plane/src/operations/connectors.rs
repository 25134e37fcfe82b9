//! The network connectors that a launch or a build may name.

use hearth_protocol::api::ManagedConnector::{self, AllIngress, HttpIngress, InternetEgress};

use crate::Caller;
use crate::error::{Result, invalid};

pub(super) fn ingress(caller: &Caller, asked: Option<Vec<String>>) -> Result<Vec<String>> {
    resolve(caller, asked, &[HttpIngress, AllIngress])
}

pub(super) fn egress(caller: &Caller, asked: Option<Vec<String>>) -> Result<Vec<String>> {
    resolve(caller, asked, &[InternetEgress])
}

/// The first of `supported` is the default, for an empty list too, as on AWS.
fn resolve(
    caller: &Caller,
    asked: Option<Vec<String>>,
    supported: &[ManagedConnector],
) -> Result<Vec<String>> {
    let Some(asked) = asked.filter(|asked| !asked.is_empty()) else {
        return Ok(vec![supported[0].arn(&caller.region)]);
    };
    match asked
        .iter()
        .find(|arn| !ManagedConnector::from_arn(arn).is_some_and(|it| supported.contains(&it)))
    {
        Some(other) => {
            Err(invalid(format!("Hearth does not support the network connector {other}")))
        }
        None => Ok(asked),
    }
}
