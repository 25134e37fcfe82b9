//! The ARNs of what AWS manages, and of an account's own resources.

use std::fmt::Display;

use serde::{Deserialize, Serialize};
use strum::EnumString;

use crate::{AccountId, ImageName};

pub fn image_arn(region: &str, account: AccountId, name: &ImageName) -> String {
    format!("arn:aws:lambda:{region}:{account}:microvm-image:{name}")
}

pub fn connector_arn(region: &str, account: AccountId, id: impl Display) -> String {
    format!("arn:aws:lambda:{region}:{account}:network-connector:{id}")
}

/// The one managed base image. On Hearth it stands for the guest kernel and guest-init.
pub fn base_image_arn(region: &str) -> String {
    format!("arn:aws:lambda:{region}:aws:microvm-image:al2023-1")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, EnumString, Serialize, Deserialize)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum ManagedConnector {
    HttpIngress,
    ShellIngress,
    /// The app's traffic, and despite its name not the shell.
    AllIngress,
    NoIngress,
    InternetEgress,
}

impl ManagedConnector {
    /// What follows the `network-connector:` of such an ARN, before the name.
    pub const PREFIX: &str = "aws-network-connector:";

    pub fn arn(self, region: &str) -> String {
        format!("arn:aws:lambda:{region}:aws:network-connector:{}{self}", Self::PREFIX)
    }
}
