//! This data folder's certificate authority, and the certificates that it signs for endpoints.
//!
//! It has no name constraint, because gRPC rejects an authority that constrains addresses.

use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PublicKeyData, SanType,
};
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::server::ResolvesServerCertUsingSni;
use rustls::sign::{CertifiedKey, SigningKey, SingleCertAndKey};
use serde::{Deserialize, Serialize};
use time::{Duration, OffsetDateTime};
use tokio_rustls::TlsAcceptor;
use uuid::Uuid;

use crate::durable;

#[derive(Serialize, Deserialize)]
struct Stored {
    key: String,
    certificate: String,
}

pub(crate) struct Authority {
    issuer: Issuer<'static, KeyPair>,
    certificate: String,
    /// All endpoints share one key, which lives in memory only.
    leaf_key: KeyPair,
    leaf_signer: Arc<dyn SigningKey>,
    tls: ServerConfig,
}

impl Authority {
    /// Makes one if `file` does not exist. Blocks.
    pub(crate) fn open(file: &Path) -> Result<Self> {
        let stored = match durable::read_json(file)? {
            Some(stored) => stored,
            None => {
                let key = KeyPair::generate()?;
                let certificate = own_parameters(&key).self_signed(&key)?.pem();
                let stored = Stored { key: key.serialize_pem(), certificate };
                durable::write_json(file, &stored)?;
                stored
            }
        };
        let (key, leaf_key) = (KeyPair::from_pem(&stored.key)?, KeyPair::generate()?);
        let leaf_der = PrivatePkcs8KeyDer::from(leaf_key.serialize_der());
        let mut tls = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(ResolvesServerCertUsingSni::new()));
        tls.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(Self {
            issuer: Issuer::new(own_parameters(&key), key),
            certificate: stored.certificate,
            leaf_signer: aws_lc_rs::sign::any_ecdsa_type(&leaf_der.into())?,
            leaf_key,
            tls,
        })
    }

    /// In PEM.
    pub(crate) fn certificate(&self) -> &str {
        &self.certificate
    }

    /// Signs anew for each connection. That takes microseconds, and nothing expires or piles up.
    pub(super) fn acceptor_for(&self, address: Ipv4Addr) -> Result<TlsAcceptor> {
        // The address stays out of the common name, which some clients read as a DNS name.
        let mut leaf = parameters("Hearth microVM", Duration::days(7));
        leaf.subject_alt_names = vec![SanType::IpAddress(address.into())];
        leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        leaf.use_authority_key_identifier_extension = true;
        let chain = vec![leaf.signed_by(&self.leaf_key, &self.issuer)?.into()];

        let mut tls = self.tls.clone();
        let certified = CertifiedKey::new(chain, Arc::clone(&self.leaf_signer));
        tls.cert_resolver = Arc::new(SingleCertAndKey::from(certified));
        Ok(TlsAcceptor::from(Arc::new(tls)))
    }
}

/// The name follows from the key, so it is the same at every start and differs between servers.
fn own_parameters(key: &KeyPair) -> CertificateParams {
    let name = format!("Hearth authority {}", &blake3::hash(key.der_bytes()).to_hex()[..12]);
    let mut own = parameters(&name, Duration::days(20 * 365));
    own.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    own.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    own
}

fn parameters(name: &str, lifetime: Duration) -> CertificateParams {
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name = DistinguishedName::new();
    parameters.distinguished_name.push(DnType::CommonName, name);
    parameters.serial_number = Some((Uuid::new_v4().as_u64_pair().0 >> 1).into());
    parameters.not_before = OffsetDateTime::now_utc() - Duration::days(1);
    parameters.not_after = OffsetDateTime::now_utc() + lifetime;
    parameters
}
