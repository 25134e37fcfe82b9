//! What the operator can set for a control plane.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use hearth_protocol::{AccountId, Endpoint, Secret};
use ipnet::Ipv4Net;
use serde::Deserialize;

use crate::QuotaSettings;

#[derive(Clone, Debug)]
pub struct Config {
    pub endpoint_port: u16,
    pub endpoint_domain: Option<String>,
    /// The longest that a microVM may run on from its launch, or from a wake after its deadline.
    pub longest_term_seconds: Option<u32>,
    /// What a connector opens with each subnet ID. `0.0.0.0/0` stands for the internet.
    pub subnets: BTreeMap<String, Vec<Ipv4Net>>,
    pub roles: Vec<RoleMapping>,
    pub buckets: Vec<OutsideBucket>,
    pub logs: LogLimits,
    pub quotas: QuotaSettings,
    /// Laid over those.
    pub accounts: HashMap<AccountId, QuotaSettings>,
    /// The operator's own.
    pub first_account: AccountId,
}

/// Gives the microVMs of one account with one execution role the credentials of a real role.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RoleMapping {
    pub account: AccountId,
    /// As `RunMicrovm` names it.
    pub arn: String,
    /// The role to assume, if that has another ARN.
    pub assume: Option<String>,
    pub external_id: Option<String>,
    /// Of STS, if it is not AWS's.
    pub url: Option<String>,
    pub region: String,
    pub access_key_id: String,
    pub secret_access_key: Secret,
}

/// Has one account's builds read their zips from a bucket elsewhere.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OutsideBucket {
    pub account: AccountId,
    pub name: String,
    /// Of S3, if it is not AWS's.
    pub url: Option<String>,
    pub region: String,
    pub access_key_id: String,
    pub secret_access_key: Secret,
}

#[derive(Clone, Copy, Debug)]
pub struct LogLimits {
    /// Beyond it, a stream loses its oldest events.
    pub stream_bytes: u32,
    /// For each account. Beyond it, the streams that have been silent longest are removed.
    pub total_bytes: u64,
    pub retention: Duration,
}

impl Config {
    pub(crate) fn new_endpoint(&self) -> Endpoint {
        Endpoint::random(self.endpoint_domain.as_deref(), self.endpoint_port)
    }

    pub(crate) fn role(&self, account: AccountId, arn: &str) -> Option<&RoleMapping> {
        self.roles.iter().find(|role| role.account == account && role.arn == arn)
    }

    pub(crate) fn bucket(&self, account: AccountId, name: &str) -> Option<&OutsideBucket> {
        self.buckets.iter().find(|bucket| bucket.account == account && bucket.name == name)
    }
}
