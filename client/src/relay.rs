//! Passes requests on to endpoints exactly as they came. `reqwest` would tidy their paths.

use std::io;

use hearth_protocol::Endpoint;
use http::uri::PathAndQuery;
use http::{Request, Response, Version};
use hyper::body::Incoming;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

use crate::{Client, Result};

type Pool = legacy::Client<HttpsConnector<HttpConnector>, Incoming>;

pub struct Relay {
    http1: Pool,
    http2: Pool,
}

impl Client {
    pub fn relay(&self) -> Result<Relay> {
        let (mut roots, bundle) = (RootCertStore::empty(), fs_err::read(&self.settings.trust)?);
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&bundle).flatten());
        let tls = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into());
        let tls = tls.with_safe_default_protocol_versions().map_err(io::Error::other)?;
        let tls = tls.with_root_certificates(roots).with_no_client_auth();
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let https = || HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_only();
        let mut pool = legacy::Client::builder(TokioExecutor::new());
        Ok(Relay {
            http1: pool.build(https().enable_http1().wrap_connector(tcp.clone())),
            http2: pool.http2_only(true).build(https().enable_http2().wrap_connector(tcp)),
        })
    }
}

impl Relay {
    pub async fn send(
        &self,
        endpoint: &Endpoint,
        mut request: Request<Incoming>,
    ) -> Result<Response<Incoming>> {
        let path = request.uri().path_and_query().map_or("/", PathAndQuery::as_str);
        *request.uri_mut() =
            format!("{}{path}", endpoint.url()).parse().map_err(io::Error::other)?;
        let pool = if request.version() == Version::HTTP_2 { &self.http2 } else { &self.http1 };
        Ok(pool.request(request).await.map_err(io::Error::other)?)
    }
}
