//! A certificate authority of this data folder's own, and the certificates that it signs.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose,
    GeneralSubtree, IsCa, Issuer, KeyPair, KeyUsagePurpose, NameConstraints, PublicKeyData,
    SanType,
};
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::sign::{CertifiedKey, SigningKey};
use serde::{Deserialize, Serialize};
use time::{Duration, OffsetDateTime};
use uuid::Uuid;

use crate::durable;

#[derive(Serialize, Deserialize)]
struct Stored {
    key: String,
    certificate: String,
}

#[derive(Debug)]
pub(super) struct Authority {
    issuer: Issuer<'static, KeyPair>,
    /// In PEM.
    pub(super) certificate: String,
    /// All its certificates share one key, which lives in memory only.
    leaf_key: KeyPair,
    leaf_signer: Arc<dyn SigningKey>,
}

impl Authority {
    /// Makes one if `dir` has none. With a `domain`, it can vouch for nothing outside that. The
    /// one for loopback has no such limit, because gRPC rejects constraints on addresses. Blocks.
    pub(super) fn open(dir: &Path, domain: Option<&str>) -> Result<Self> {
        let file =
            dir.join(domain.map_or("authority.json".into(), |it| format!("authority-{it}.json")));
        let stored = match durable::read_json(&file)? {
            Some(stored) => stored,
            None => {
                let key = KeyPair::generate()?;
                let certificate = own_parameters(&key, domain).self_signed(&key)?.pem();
                let stored = Stored { key: key.serialize_pem(), certificate };
                durable::write_json(&file, &stored)?;
                stored
            }
        };
        let (key, leaf_key) = (KeyPair::from_pem(&stored.key)?, KeyPair::generate()?);
        let leaf_der = PrivatePkcs8KeyDer::from(leaf_key.serialize_der());
        Ok(Self {
            issuer: Issuer::new(own_parameters(&key, domain), key),
            certificate: stored.certificate,
            leaf_signer: aws_lc_rs::sign::any_ecdsa_type(&leaf_der.into())?,
            leaf_key,
        })
    }

    /// It takes microseconds, so each connection gets a new one, and none expires or piles up.
    pub(super) fn certify(&self, name: SanType) -> Result<CertifiedKey> {
        // The name stays out of the common name, where some clients would take an address for DNS.
        let mut leaf = parameters("Hearth microVM", Duration::days(7));
        leaf.subject_alt_names = vec![name];
        leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        leaf.use_authority_key_identifier_extension = true;
        let chain = vec![leaf.signed_by(&self.leaf_key, &self.issuer)?.into()];
        Ok(CertifiedKey::new(chain, Arc::clone(&self.leaf_signer)))
    }
}

/// The name follows from the key, so it is the same at every start and differs between servers.
fn own_parameters(key: &KeyPair, domain: Option<&str>) -> CertificateParams {
    let name = format!("Hearth authority {}", &blake3::hash(key.der_bytes()).to_hex()[..12]);
    let mut own = parameters(&name, Duration::days(20 * 365));
    own.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    own.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    own.name_constraints = domain.map(|domain| NameConstraints {
        permitted_subtrees: vec![GeneralSubtree::DnsName(domain.into())],
        excluded_subtrees: Vec::new(),
    });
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
