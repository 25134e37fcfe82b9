//! Tokens for a microVM's endpoint. As on AWS, its state does not matter.

use std::time::Duration;

use hearth_protocol::Timestamp;
use hearth_protocol::api::{AuthToken, CreateAuthToken};
use hearth_protocol::token::{Claims, TOKEN_HEADER};

use super::Plane;
use super::microvms::OnMicrovm;
use crate::Caller;
use crate::error::{Result, invalid};

const LONGEST_MINUTES: u32 = 60;
/// More would not fit the 8,000 characters that the model allows a token.
const MOST_PORT_RANGES: usize = 256;

pub(crate) async fn create(
    plane: Plane,
    caller: Caller,
    input: OnMicrovm<CreateAuthToken>,
) -> Result<AuthToken> {
    let CreateAuthToken { expiration_in_minutes: minutes, allowed_ports } = &input.rest;
    if *minutes > LONGEST_MINUTES {
        return Err(invalid(format!(
            "ExpirationMinutes {minutes} exceeded max allowed of {LONGEST_MINUTES}."
        )));
    }
    if allowed_ports.len() > MOST_PORT_RANGES {
        return Err(invalid(format!("allowedPorts may have {MOST_PORT_RANGES} entries at most.")));
    }
    if allowed_ports.iter().any(|ports| ports.range().is_empty()) {
        return Err(invalid("A range in allowedPorts has its startPort above its endPort."));
    }
    let microvm = input.find(&plane, &caller).await?;
    let token = plane.token_key.mint(&Claims {
        microvm: microvm.placement.microvm,
        endpoint: microvm.endpoint,
        ports: allowed_ports.iter().map(|ports| ports.range()).collect(),
        expires_at: Timestamp::now() + Duration::from_mins((*minutes).into()),
    });
    Ok(AuthToken { auth_token: [(TOKEN_HEADER.into(), token.into())].into() })
}
