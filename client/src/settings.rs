//! Where the server is, and who we are: AWS's own variables, as `hearth env` prints them.

use std::path::PathBuf;

use hearth_protocol::Secret;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

pub const URL: &str = "AWS_ENDPOINT_URL";
const REGION: &str = "AWS_REGION";
pub const KEY_ID: &str = "AWS_ACCESS_KEY_ID";
pub const SECRET: &str = "AWS_SECRET_ACCESS_KEY";
const TRUST: &str = "AWS_CA_BUNDLE";
/// What tells other common clients whom to trust.
const OTHER_TRUST: [&str; 5] = [
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "NODE_EXTRA_CA_CERTS",
];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    pub url: String,
    pub region: String,
    pub key_id: String,
    pub secret: Secret,
    /// A file of the authorities to trust.
    pub trust: PathBuf,
}

impl Settings {
    pub fn from_env() -> Result<Self> {
        Self::from_variables(|name| std::env::var(name).ok())
    }

    pub fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let get =
            |name| variable(name).filter(|it| !it.is_empty()).ok_or(Error::Unconfigured(name));
        Ok(Self {
            url: get(URL)?.trim_end_matches('/').into(),
            region: get(REGION)?,
            key_id: get(KEY_ID)?,
            secret: get(SECRET)?.into(),
            trust: get(TRUST)?.into(),
        })
    }

    /// For the API of `hearth dev`, which checks no signature and has no TLS.
    pub fn for_dev(port: u16, region: &str) -> Self {
        let url = hearth_protocol::Endpoint::plain(port).url();
        Self {
            url,
            region: region.into(),
            key_id: "dev".into(),
            secret: "dev".to_owned().into(),
            trust: "/dev/null".into(),
        }
    }

    pub fn to_variables(&self) -> Vec<(&'static str, String)> {
        let own = [
            (URL, self.url.clone()),
            (REGION, self.region.clone()),
            // boto3 reads only this one.
            ("AWS_DEFAULT_REGION", self.region.clone()),
            (KEY_ID, self.key_id.clone()),
            (SECRET, self.secret.expose().into()),
        ];
        let trust = [TRUST].into_iter().chain(OTHER_TRUST);
        own.into_iter().chain(trust.map(|name| (name, self.trust.display().to_string()))).collect()
    }
}
