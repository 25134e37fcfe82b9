//! Endpoint tokens. The proxy checks one with the key alone, so traffic never touches the database.

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::inside::Operation;
use crate::{Endpoint, HostId, MicrovmId, Sealed, Timestamp};

/// The request header that carries a token, spelled as in AWS's answers.
pub const TOKEN_HEADER: &str = "X-aws-proxy-auth";
/// The request header that picks the guest's port.
pub const PORT_HEADER: &str = "x-aws-proxy-port";
/// The response header that marks a failure as the proxy's and not the app's.
pub const ERROR_HEADER: &str = "x-aws-proxy-error";
/// The guest's port for a request that names none.
pub const DEFAULT_PORT: u16 = 8080;
/// Where a shell token opens a WebSocket.
pub const SHELL_PATH: &str = "/shell";

/// What follows it in a browser link is a sealed [`Link`].
pub const LINK_PATH: &str = "/hearth/v1/links/";

/// What the holder of a token may do.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claims {
    pub microvm: MicrovmId,
    /// Where it was when this was made, which spares other hosts a lookup.
    pub host: HostId,
    pub endpoint: Endpoint,
    pub access: Access,
    pub expires_at: Timestamp,
}

impl Sealed for Claims {
    const PURPOSE: &str = "endpoint";
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Access {
    Ports(Ports),
    Shell,
    Inside(Scope),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scope {
    pub operations: Vec<Operation>,
    /// Those that tunnels may lead to.
    pub ports: Ports,
}

/// Opens one port to a browser, which keeps it in a cookie.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Link {
    pub microvm: MicrovmId,
    /// As in [`Claims`].
    pub host: HostId,
    /// Not the microVM's own, so that each port is an origin apart, with a cookie apart.
    pub endpoint: Endpoint,
    pub port: u16,
    /// Where the browser is sent first.
    pub path: String,
    pub expires_at: Timestamp,
}

impl Sealed for Link {
    const PURPOSE: &str = "link";
}

/// Pairs of first and last port.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ports(Vec<(u16, u16)>);

impl Ports {
    pub fn contains(&self, port: u16) -> bool {
        self.0.iter().any(|&(first, last)| (first..=last).contains(&port))
    }
}

impl FromIterator<RangeInclusive<u16>> for Ports {
    fn from_iter<I: IntoIterator<Item = RangeInclusive<u16>>>(ranges: I) -> Self {
        Self(ranges.into_iter().map(RangeInclusive::into_inner).collect())
    }
}

/// The text messages of the shell's WebSocket. The terminal's own bytes go in binary ones.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ShellMessage {
    SessionInit { session_id: String },
    Resize { cols: u16, rows: u16 },
}
