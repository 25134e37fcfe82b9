//! The ARNs of what AWS manages, and of images.

use strum::{Display, EnumString};

use crate::{AccountId, ImageName};

pub fn image_arn(region: &str, account: AccountId, name: &ImageName) -> String {
    format!("arn:aws:lambda:{region}:{account}:microvm-image:{name}")
}

/// The one managed base image. On Hearth it stands for the guest kernel and guest-init.
pub fn base_image_arn(region: &str) -> String {
    format!("arn:aws:lambda:{region}:aws:microvm-image:al2023-1")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub enum ManagedConnector {
    HttpIngress,
    AllIngress,
    InternetEgress,
}

impl ManagedConnector {
    const INFIX: &str = ":aws:network-connector:aws-network-connector:";

    pub fn arn(self, region: &str) -> String {
        format!("arn:aws:lambda:{region}{}{self}", Self::INFIX)
    }

    pub fn from_arn(arn: &str) -> Option<Self> {
        arn.strip_prefix("arn:aws:lambda:")?.split_once(Self::INFIX)?.1.parse().ok()
    }
}
