//! The certificate that each connection gets: for its loopback address, or for the operator's domain.

mod authority;

use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use rcgen::SanType;
use rustls::ServerConfig;
use rustls::client::verify_server_name;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ParsedCertificate, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio_rustls::TlsAcceptor;

use self::authority::Authority;

/// Endpoints are named `<uuid>.<name>`.
#[derive(Clone, Debug)]
pub struct Domain {
    pub name: String,
    /// PEM files for `*.<name>`: the chain and its key. Without them, Hearth signs its own.
    pub certificate: Option<(PathBuf, PathBuf)>,
}

#[derive(Clone)]
pub struct Certificates {
    sources: Arc<Sources>,
    /// Cloned for each connection, which so shares its cache of sessions.
    tls: ServerConfig,
}

#[derive(Debug)]
struct Sources {
    loopback: Authority,
    domain: Option<DomainSource>,
}

#[derive(Debug)]
enum DomainSource {
    Operators(Arc<CertifiedKey>),
    Own(Box<Authority>, SanType),
}

impl Certificates {
    /// Blocks.
    pub(crate) fn open(dir: &Path, domain: Option<&Domain>) -> Result<Self> {
        let domain = domain.map(|Domain { name, certificate }| match certificate {
            Some((chain, key)) => {
                read(name, chain, key).map(|it| DomainSource::Operators(it.into()))
            }
            None => {
                let wildcard = SanType::DnsName(format!("*.{name}").try_into()?);
                Ok(DomainSource::Own(Authority::open(dir, Some(name))?.into(), wildcard))
            }
        });
        let sources = Arc::new(Sources {
            loopback: Authority::open(dir, None)?,
            domain: domain.transpose()?,
        });
        let resolver =
            Resolver { sources: Arc::clone(&sources), address: Ipv4Addr::LOCALHOST.into() };
        let tls = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(resolver));
        Ok(Self { sources, tls })
    }

    /// The authority, in PEM, that clients must trust besides the public ones. It is empty if the
    /// certificate is the operator's.
    pub fn authority(&self) -> &str {
        match &self.sources.domain {
            None => &self.sources.loopback.certificate,
            Some(DomainSource::Own(authority, _)) => &authority.certificate,
            Some(DomainSource::Operators(_)) => "",
        }
    }

    /// For the API, under a name in the domain.
    pub fn api_acceptor(&self) -> TlsAcceptor {
        Arc::new(self.tls.clone()).into()
    }

    /// For a connection to an endpoint that arrived at `address`.
    pub(crate) fn endpoint_acceptor(&self, address: IpAddr) -> TlsAcceptor {
        let mut tls = self.tls.clone();
        tls.cert_resolver = Arc::new(Resolver { sources: Arc::clone(&self.sources), address });
        tls.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Arc::new(tls).into()
    }
}

#[derive(Debug)]
struct Resolver {
    sources: Arc<Sources>,
    address: IpAddr,
}

impl ResolvesServerCert for Resolver {
    fn resolve(&self, _: ClientHello) -> Option<Arc<CertifiedKey>> {
        let signed = match &self.sources.domain {
            Some(DomainSource::Operators(certified)) => return Some(Arc::clone(certified)),
            Some(DomainSource::Own(authority, wildcard)) => authority.certify(wildcard.clone()),
            None => self.sources.loopback.certify(SanType::IpAddress(self.address)),
        };
        signed
            .inspect_err(|error| tracing::error!("signing a certificate: {error:#}"))
            .ok()
            .map(Arc::new)
    }
}

pub(crate) fn read(domain: &str, chain_file: &Path, key_file: &Path) -> Result<CertifiedKey> {
    let chain = CertificateDer::pem_file_iter(chain_file).and_then(Iterator::collect);
    let chain = chain.with_context(|| format!("reading the certificate {chain_file:?}"))?;
    let key = PrivateKeyDer::from_pem_file(key_file)
        .with_context(|| format!("reading the key {key_file:?}"))?;
    let certified = CertifiedKey::from_der(chain, key, &aws_lc_rs::default_provider())
        .with_context(|| {
            format!("pairing the key {key_file:?} with the certificate {chain_file:?}")
        })?;
    let any_endpoint = format!("any-microvm.{domain}").try_into()?;
    verify_server_name(&ParsedCertificate::try_from(certified.end_entity_cert()?)?, &any_endpoint)
        .with_context(|| format!("the certificate {chain_file:?} is not for *.{domain}"))?;
    Ok(certified)
}
