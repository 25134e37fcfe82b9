//! Tokens for a microVM's endpoint, and links for browsers. As on AWS, its state does not matter.

use std::time::Duration;

use hearth_protocol::api::ManagedConnector::{AllIngress, NoIngress, ShellIngress};
use hearth_protocol::api::{
    AuthToken, BrowserLink, CreateAuthToken, CreateLink, CreateScopedToken, CreateShellToken,
    Empty, PortSpecification, ScopedToken,
};
use hearth_protocol::token::{
    Access, Claims, DEFAULT_PORT, LINK_PATH, Link, Ports, Scope, TOKEN_HEADER,
};
use hearth_protocol::{Endpoint, Timestamp};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::microvms::OnMicrovm;
use super::{Plane, network};
use crate::error::{Result, invalid};
use crate::store::MicrovmRecord;
use crate::{Caller, Config};

const LONGEST_MINUTES: u32 = 60;
const LINK_MINUTES: u32 = 15;
/// It is part of the cookie, which may have 4 KiB.
const LONGEST_LINK_PATH: usize = 2048;
const NOT_IN_A_URL: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'\\');
/// More would not fit the 8,000 characters that the model allows a token.
const MOST_PORT_RANGES: usize = 256;

pub(crate) async fn for_ports(
    plane: Plane,
    caller: Caller,
    input: OnMicrovm<CreateAuthToken>,
) -> Result<AuthToken> {
    let access = Access::Ports(ports(&input.rest.allowed_ports)?);
    mint(&plane, input.find(&plane, &caller).await?, access, input.rest.expiration_in_minutes)
        .map(as_headers)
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
    mint(&plane, microvm, Access::Shell, input.rest.expiration_in_minutes).map(as_headers)
}

/// Hearth's own. It takes no ingress connector, since it leads to guest-init and not to the app.
pub(crate) async fn for_operations(
    plane: Plane,
    caller: Caller,
    input: OnMicrovm<CreateScopedToken>,
) -> Result<ScopedToken> {
    let CreateScopedToken { expiration_in_minutes, operations, allowed_ports } = &input.rest;
    let ports =
        ports(allowed_ports.as_deref().unwrap_or(&[PortSpecification::AllPorts(Empty {})]))?;
    let access = Access::Inside(Scope { operations: operations.clone(), ports });
    mint(&plane, input.find(&plane, &caller).await?, access, *expiration_in_minutes)
}

/// Hearth's own.
pub(crate) async fn link(
    plane: Plane,
    caller: Caller,
    input: OnMicrovm<CreateLink>,
) -> Result<BrowserLink> {
    let record = input.find(&plane, &caller).await?;
    if !network::reaches_the_app(&record.settings.ingress) {
        return Err(invalid("A link needs the HTTP_INGRESS or the ALL_INGRESS network connector."));
    }
    let CreateLink { expiration_in_minutes, port, path } = input.rest;
    let (microvm, port) = (record.placement.microvm, port.unwrap_or(DEFAULT_PORT));
    // The same for each link to this port, so that the browser keeps what the app has stored.
    let seed = plane.seal_key.secret_for(&format!("origin of {microvm}:{port}"));
    let Config { endpoint_domain, endpoint_port, .. } = &plane.config;
    let link = Link {
        microvm,
        host: record.host,
        endpoint: Endpoint::derived(seed.expose(), endpoint_domain.as_deref(), *endpoint_port),
        port,
        path: utf8_percent_encode(path.as_deref().unwrap_or("/"), NOT_IN_A_URL).to_string(),
        expires_at: expiry(expiration_in_minutes.unwrap_or(LINK_MINUTES))?,
    };
    if link.path.len() > LONGEST_LINK_PATH {
        return Err(invalid(format!("A link's path may have {LONGEST_LINK_PATH} bytes at most.")));
    }
    let url = format!("{}{LINK_PATH}{}", link.endpoint.url(), plane.seal_key.seal(&link));
    Ok(BrowserLink { url: url.into(), expires_at: link.expires_at })
}

fn ports(allowed: &[PortSpecification]) -> Result<Ports> {
    if allowed.len() > MOST_PORT_RANGES {
        return Err(invalid(format!("allowedPorts may have {MOST_PORT_RANGES} entries at most.")));
    }
    if allowed.iter().any(|ports| ports.range().is_empty()) {
        return Err(invalid("A range in allowedPorts has its startPort above its endPort."));
    }
    Ok(allowed.iter().map(|ports| ports.range()).collect())
}

fn expiry(minutes: u32) -> Result<Timestamp> {
    if minutes > LONGEST_MINUTES {
        return Err(invalid(format!(
            "ExpirationMinutes {minutes} exceeded max allowed of {LONGEST_MINUTES}."
        )));
    }
    Ok(Timestamp::now() + Duration::from_mins(minutes.into()))
}

fn mint(plane: &Plane, record: MicrovmRecord, access: Access, minutes: u32) -> Result<ScopedToken> {
    let (microvm, endpoint, expires_at) =
        (record.placement.microvm, record.endpoint, expiry(minutes)?);
    let token = plane.seal_key.seal(&Claims {
        microvm,
        host: record.host,
        endpoint: endpoint.clone(),
        access,
        expires_at,
    });
    Ok(ScopedToken { microvm_id: microvm, endpoint, token: token.into(), expires_at })
}

fn as_headers(ScopedToken { token, .. }: ScopedToken) -> AuthToken {
    AuthToken { auth_token: [(TOKEN_HEADER.into(), token)].into() }
}
