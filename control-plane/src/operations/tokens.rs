//! Tokens for a microVM's endpoint. As on AWS, its state does not matter.

use std::time::Duration;

use hearth_protocol::Timestamp;
use hearth_protocol::api::ManagedConnector::{AllIngress, NoIngress, ShellIngress};
use hearth_protocol::api::{AuthToken, CreateAuthToken, CreateShellToken};
use hearth_protocol::token::{Access, Claims, TOKEN_HEADER};

use super::Plane;
use super::microvms::OnMicrovm;
use crate::Caller;
use crate::error::{Result, invalid};
use crate::store::MicrovmRecord;

const LONGEST_MINUTES: u32 = 60;
/// More would not fit the 8,000 characters that the model allows a token.
const MOST_PORT_RANGES: usize = 256;

pub(crate) async fn for_ports(
    plane: Plane,
    caller: Caller,
    input: OnMicrovm<CreateAuthToken>,
) -> Result<AuthToken> {
    let CreateAuthToken { expiration_in_minutes, allowed_ports } = &input.rest;
    if allowed_ports.len() > MOST_PORT_RANGES {
        return Err(invalid(format!("allowedPorts may have {MOST_PORT_RANGES} entries at most.")));
    }
    if allowed_ports.iter().any(|ports| ports.range().is_empty()) {
        return Err(invalid("A range in allowedPorts has its startPort above its endPort."));
    }
    let access = Access::Ports(allowed_ports.iter().map(|ports| ports.range()).collect());
    mint(&plane, input.find(&plane, &caller).await?, access, *expiration_in_minutes)
}

pub(crate) async fn for_shell(
    plane: Plane,
    caller: Caller,
    input: OnMicrovm<CreateShellToken>,
) -> Result<AuthToken> {
    let microvm = input.find(&plane, &caller).await?;
    let ingress = &microvm.settings.ingress;
    if ingress.contains(&AllIngress) && ingress.len() > 1 {
        return Err(invalid(
            "ALL_INGRESS cannot be combined with other ingress network connectors; use HTTP_INGRESS and/or SHELL_INGRESS instead",
        ));
    }
    if !ingress.contains(&ShellIngress) || ingress.contains(&NoIngress) {
        return Err(invalid(
            "Shell access requires SHELL_INGRESS network connector to be configured on the MicroVM.",
        ));
    }
    mint(&plane, microvm, Access::Shell, input.rest.expiration_in_minutes)
}

fn mint(plane: &Plane, microvm: MicrovmRecord, access: Access, minutes: u32) -> Result<AuthToken> {
    if minutes > LONGEST_MINUTES {
        return Err(invalid(format!(
            "ExpirationMinutes {minutes} exceeded max allowed of {LONGEST_MINUTES}."
        )));
    }
    let expires_at = Timestamp::now() + Duration::from_mins(minutes.into());
    let claims = Claims {
        microvm: microvm.placement.microvm,
        endpoint: microvm.endpoint,
        access,
        expires_at,
    };
    Ok(AuthToken {
        auth_token: [(TOKEN_HEADER.into(), plane.seal_key.seal(&claims).into())].into(),
    })
}
