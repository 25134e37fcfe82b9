//! Signature Version 4, by AWS's own library.

use std::time::SystemTime;

use aws_credential_types::Credentials;
pub use aws_sigv4::http_request::SignableBody;
use aws_sigv4::http_request::{
    PayloadChecksumKind, PercentEncodingMode, SignableRequest, SigningSettings, sign,
};
use aws_sigv4::sign::v4::SigningParams;
use http::{HeaderMap, HeaderName};

use crate::Secret;

pub type SigningError = Box<dyn std::error::Error + Send + Sync>;

pub struct Signer<'a> {
    pub key_id: &'a str,
    pub secret: &'a Secret,
    pub region: &'a str,
    pub service: &'a str,
    pub time: SystemTime,
}

pub struct Signature {
    /// In hexadecimal.
    pub value: String,
    /// What the request must carry besides the headers that were signed.
    pub headers: Vec<(String, String)>,
}

impl Signer<'_> {
    /// All the headers of a `POST` to one of the APIs that take a form, such as STS.
    pub fn for_form(
        &self,
        url: &str,
        body: &str,
        more: Option<(&str, &str)>,
    ) -> Result<HeaderMap, SigningError> {
        let own = [("content-type", "application/x-www-form-urlencoded")].into_iter().chain(more);
        let signature =
            self.sign("POST", url, own.clone(), SignableBody::Bytes(body.as_bytes()))?;
        let all = own.chain(signature.headers.iter().map(|(name, value)| (&**name, &**value)));
        all.map(|(name, value)| Ok((name.parse::<HeaderName>()?, value.parse()?))).collect()
    }

    /// Signs all of `headers`, and the host.
    pub fn sign<'r>(
        &self,
        method: &'r str,
        uri: &'r str,
        headers: impl Iterator<Item = (&'r str, &'r str)>,
        body: SignableBody<'r>,
    ) -> Result<Signature, SigningError> {
        let identity =
            Credentials::new(self.key_id, self.secret.expose(), None, None, "hearth").into();
        let mut settings = SigningSettings::default();
        settings.excluded_headers = None;
        if self.service == "s3" {
            settings.percent_encoding_mode = PercentEncodingMode::Single;
            settings.payload_checksum_kind = PayloadChecksumKind::XAmzSha256;
        }
        let parameters = SigningParams::builder()
            .identity(&identity)
            .region(self.region)
            .name(self.service)
            .time(self.time)
            .settings(settings);
        let request = SignableRequest::new(method, uri, headers, body)?;
        let (instructions, value) = sign(request, &parameters.build()?.into())?.into_parts();
        let headers = instructions.headers().map(|(name, value)| (name.into(), value.into()));
        Ok(Signature { value, headers: headers.collect() })
    }
}
