//! Who is at each end of a connection. A party is the name in its certificate.

use std::sync::Arc;

use anyhow::{Context, Result};
use hearth_protocol::HostId;
use hearth_protocol::cluster::Credentials;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};

/// No resolver is ever asked for a name in it.
const DOMAIN: &str = ".cluster.hearth.internal";
const CONTROL_PLANE: &str = "control-plane";
const TOKEN_HOLDER: &str = "join";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Party {
    ControlPlane,
    Host(HostId),
    /// Either side of a join.
    TokenHolder,
}

impl Party {
    pub(crate) fn name(self) -> String {
        match self {
            Self::ControlPlane => format!("{CONTROL_PLANE}{DOMAIN}"),
            Self::Host(id) => format!("{id}{DOMAIN}"),
            Self::TokenHolder => format!("{TOKEN_HOLDER}{DOMAIN}"),
        }
    }

    pub(crate) fn of(certificate: &CertificateDer) -> Option<Self> {
        let certificate = webpki::EndEntityCert::try_from(certificate).ok()?;
        match certificate.valid_dns_names().next()?.strip_suffix(DOMAIN)? {
            CONTROL_PLANE => Some(Self::ControlPlane),
            TOKEN_HOLDER => Some(Self::TokenHolder),
            host => host.parse().ok().map(Self::Host),
        }
    }
}

#[derive(Clone)]
pub struct Identity {
    pub(crate) party: Party,
    pub(crate) client: ClientConfig,
    pub(crate) server: Arc<ServerConfig>,
}

impl Identity {
    pub fn new(Credentials { own, authority }: &Credentials) -> Result<Self> {
        let provider = Arc::<CryptoProvider>::new(aws_lc_rs::default_provider());
        let certificate = CertificateDer::from_pem_slice(own.certificate.as_bytes())?;
        let key = PrivateKeyDer::from_pem_slice(own.key.expose().as_bytes())?;
        let party = Party::of(&certificate).context("the certificate is no member's")?;
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(authority.as_bytes())?)?;

        let client = ClientConfig::builder_with_provider(Arc::clone(&provider))
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots.clone())
            .with_client_auth_cert(vec![certificate.clone()], key.clone_key())?;
        let verifier =
            WebPkiClientVerifier::builder_with_provider(roots.into(), Arc::clone(&provider));
        let mut server = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(verifier.build()?)
            .with_single_cert(vec![certificate], key)?;
        server.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(Self { party, client, server: server.into() })
    }
}
