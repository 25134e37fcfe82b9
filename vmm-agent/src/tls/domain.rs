//! The operator's domain, and their certificate for it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hearth_protocol::cluster::Certified;
use rustls::client::verify_server_name;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::ParsedCertificate;
use rustls::sign::CertifiedKey;

/// Endpoints are named `<uuid>.<name>`.
#[derive(Clone, Debug)]
pub struct Domain {
    pub name: String,
    /// PEM files for `*.<name>`: the chain and its key. Without them, Hearth signs its own.
    pub certificate: Option<(PathBuf, PathBuf)>,
}

impl Domain {
    /// The content of those files, once it is found fit. Blocks.
    pub fn operators(&self) -> Result<Option<Certified>> {
        let Some((chain_file, key_file)) = &self.certificate else { return Ok(None) };
        let read =
            |file| std::fs::read(file).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let certified = Certified {
            certificate: read(chain_file)
                .with_context(|| format!("reading the certificate {chain_file:?}"))?,
            key: read(key_file).with_context(|| format!("reading the key {key_file:?}"))?.into(),
        };
        let paired = paired(&certified).with_context(|| {
            format!("pairing the key {key_file:?} with the certificate {chain_file:?}")
        })?;
        let any_endpoint = format!("any-microvm.{}", self.name).try_into()?;
        verify_server_name(&ParsedCertificate::try_from(paired.end_entity_cert()?)?, &any_endpoint)
            .with_context(|| {
                format!("the certificate {chain_file:?} is not for *.{}", self.name)
            })?;
        Ok(Some(certified))
    }

    /// Where the agent of a single machine keeps Hearth's own authority for it.
    pub fn authority_file(&self, agent_dir: &Path) -> PathBuf {
        agent_dir.join(format!("authority-{}.json", self.name))
    }
}

pub(super) fn paired(Certified { certificate, key }: &Certified) -> Result<CertifiedKey> {
    let chain = CertificateDer::pem_slice_iter(certificate.as_bytes()).collect::<Result<_, _>>();
    let key = PrivateKeyDer::from_pem_slice(key.expose().as_bytes()).context("reading the key")?;
    Ok(CertifiedKey::from_der(
        chain.context("reading the certificate")?,
        key,
        &aws_lc_rs::default_provider(),
    )?)
}
