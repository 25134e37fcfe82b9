//! Signs requests, sends them, and turns failures into errors.

use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{
    PayloadChecksumKind, PercentEncodingMode, SignableBody, SignableRequest, SigningSettings, sign,
};
use aws_sigv4::sign::v4::SigningParams;
use hearth_protocol::api::{ApiError, ERROR_TYPE_HEADER, SIGNING_NAME};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Certificate, Method, RequestBuilder, Response};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Client, Error, Result, Settings};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// For a call with no body.
pub(crate) const NOTHING: Option<&()> = None;

/// Text as one segment of a path, or one value of a query.
pub(crate) fn escape(text: &str) -> impl std::fmt::Display {
    utf8_percent_encode(text, RESERVED)
}

pub(crate) fn http_client(settings: &Settings) -> Result<reqwest::Client> {
    let trusted = Certificate::from_pem_bundle(&fs_err::read(&settings.trust)?)?;
    let client = reqwest::Client::builder()
        .tls_certs_only(trusted)
        .connect_timeout(Duration::from_secs(30))
        // A token must go to its endpoint and nowhere else.
        .redirect(reqwest::redirect::Policy::none())
        .no_proxy();
    Ok(client.build()?)
}

impl Client {
    pub(crate) async fn call<O: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        input: Option<&impl Serialize>,
    ) -> Result<O> {
        let body = input
            .map(serde_json::to_vec)
            .transpose()
            .map_err(std::io::Error::from)?
            .unwrap_or_default();
        let request = self.signed(SIGNING_NAME, method, path, SignableBody::Bytes(&body))?;
        Ok(self
            .send(request.header(CONTENT_TYPE, "application/json").body(body))
            .await?
            .json()
            .await?)
    }

    /// The caller adds the body that it has signed for.
    pub(crate) fn signed(
        &self,
        service: &str,
        method: Method,
        path: &str,
        body: SignableBody,
    ) -> Result<RequestBuilder> {
        let Settings { url, region, key_id, secret, .. } = &self.settings;
        let url = format!("{url}{path}");
        let identity = Credentials::new(key_id, secret.expose(), None, None, "hearth").into();
        let mut settings = SigningSettings::default();
        if service == "s3" {
            settings.percent_encoding_mode = PercentEncodingMode::Single;
            settings.payload_checksum_kind = PayloadChecksumKind::XAmzSha256;
        }
        let parameters = SigningParams::builder()
            .identity(&identity)
            .region(region)
            .name(service)
            .time(SystemTime::now())
            .settings(settings);
        let signature = || {
            let request = SignableRequest::new(method.as_str(), &url, std::iter::empty(), body)?;
            Ok(sign(request, &parameters.build()?.into())?)
        };
        let signature = signature().map_err(Error::Signing)?;
        let request = self.http.request(method, url);
        Ok(signature
            .output()
            .headers()
            .fold(request, |request, (name, value)| request.header(name, value)))
    }

    pub(crate) async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let response = request.send().await.map_err(|error| match error.is_connect() {
            true => Error::Unreachable(self.settings.url.clone(), error.without_url()),
            false => error.into(),
        })?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let kind =
            response.headers().get(ERROR_TYPE_HEADER).and_then(|it| it.to_str().ok()?.parse().ok());
        let body = response.text().await?;
        Err(match kind.zip(serde_json::from_str::<ApiError>(&body).ok()) {
            Some((kind, error)) => ApiError { kind, ..error }.into(),
            None => Error::Unexpected { status: status.as_u16(), body },
        })
    }
}
