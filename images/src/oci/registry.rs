//! Pulls from a registry, or from the mirror that the operator has put in its place.

use std::io::{self, Read};

use anyhow::{Context, Result, bail};
use hearth_protocol::api::registry_name;
use oci_spec::distribution::Reference;
use oci_spec::image::Digest;
use reqwest::blocking::Response;
use reqwest::header::{ACCEPT, HeaderName, RANGE};
use reqwest::{Method, StatusCode};
use serde_json::Value;
use url::Url;

use super::auth::Session;
use super::{Reading, Repository, digest, read_document};
use crate::download::{Chooser, RETRY_PAUSES, host};
use crate::{Config, Layer, Site};

const DOCKER_HUB: (&str, &str) = ("docker.io", "registry-1.docker.io");
const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json";

struct Registry<'a> {
    session: Session<'a>,
    /// Ends with the repository's name and a slash.
    base: Url,
}

/// A tag is looked up at every build. An image that is named by digest needs no network again.
pub(crate) fn pull(written: &str, site: &Site) -> Result<(Config, Vec<Layer>)> {
    let reference: Reference =
        written.parse().with_context(|| format!("{written:?} is not an image's name"))?;
    let pull = || {
        let registry = Registry::new(&reference, site)?;
        let tag = reference.tag().unwrap_or_default();
        let digest = match reference.digest() {
            Some(digest) => Some(digest.parse()?),
            None => registry.digest_of(tag)?,
        };
        let top = match &digest {
            Some(digest) => digest::document(digest, &site.store, || registry.manifest(digest))?,
            None => registry.manifest_named(tag)?,
        };
        digest.inspect(|digest| site.runner.say(format!("Using {digest}")));
        super::image(&registry, &top, site)
    };
    pull().with_context(|| format!("pulling {reference}"))
}

impl<'a> Registry<'a> {
    fn new(reference: &Reference, site: &'a Site) -> Result<Self> {
        let name = registry_name(reference.registry());
        let (root, chooser) = match site.downloads.routes.mirrors.get(&name) {
            Some(mirror) => (mirror.clone(), Chooser::Operator),
            None => {
                let host = if name == DOCKER_HUB.0 { DOCKER_HUB.1 } else { &name };
                (format!("https://{host}").parse()?, Chooser::Build)
            }
        };
        let repository =
            format!("{}/{}", root.path().trim_end_matches('/'), reference.repository());
        let base = root.join(&format!("/v2{repository}/"))?;
        let session = Session::new(&site.downloads, &base, &repository[1..], chooser);
        Ok(Self { session, base })
    }

    /// Docker Hub does not count this against its limit on pulls. Any failure is left for the
    /// request that follows, whose answer has a body to explain it.
    fn digest_of(&self, tag: &str) -> Result<Option<Digest>> {
        let url = self.base.join(&format!("manifests/{tag}"))?;
        let response = self.session.send(&Method::HEAD, &url, (ACCEPT, MANIFEST_TYPES))?;
        let digest = response.headers().get("docker-content-digest");
        Ok(digest
            .filter(|_| response.status().is_success())
            .and_then(|it| it.to_str().ok()?.parse().ok()))
    }

    fn manifest_named(&self, name: &str) -> Result<Vec<u8>> {
        read_document(self.get(&format!("manifests/{name}"), (ACCEPT, MANIFEST_TYPES))?)
    }

    fn get(&self, path: &str, header: (HeaderName, &str)) -> Result<Response> {
        let response = self.session.send(&Method::GET, &self.base.join(path)?, header)?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body: Value = serde_json::from_reader(response.take(4096)).unwrap_or_default();
        let message = body["errors"][0]["message"].as_str().map(|it| format!(": {it}"));
        let is_denied = matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN);
        let advice = if is_denied { self.session.advice() } else { String::new() };
        bail!("{} answered {status}{}{advice}", host(&self.base), message.unwrap_or_default())
    }

    fn blob_from(&self, digest: &Digest, offset: u64) -> Result<Response> {
        let range = format!("bytes={offset}-");
        let header = if offset == 0 { (ACCEPT, "*/*") } else { (RANGE, &*range) };
        let mut response = self.get(&format!("blobs/{digest}"), header)?;
        if response.status() != StatusCode::PARTIAL_CONTENT {
            io::copy(&mut response.by_ref().take(offset), &mut io::sink())?;
        }
        Ok(response)
    }
}

impl Repository for Registry<'_> {
    fn manifest(&self, digest: &Digest) -> Result<Vec<u8>> {
        self.manifest_named(digest.as_ref())
    }

    fn blob<T>(&self, digest: &Digest, reading: Reading<T>) -> Result<T> {
        let response = self.blob_from(digest, 0)?;
        reading(&mut Blob { registry: self, digest, response, offset: 0, failures: 0 })
    }
}

/// Takes a download up again where it broke off.
struct Blob<'a> {
    registry: &'a Registry<'a>,
    digest: &'a Digest,
    response: Response,
    offset: u64,
    /// Since the last byte came.
    failures: usize,
}

impl Read for Blob<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.response.read(buffer) {
                Ok(length) => {
                    (self.offset, self.failures) = (self.offset + length as u64, 0);
                    return Ok(length);
                }
                Err(error) => std::thread::sleep(*RETRY_PAUSES.get(self.failures).ok_or(error)?),
            }
            self.failures += 1;
            self.response =
                self.registry.blob_from(self.digest, self.offset).map_err(io::Error::other)?;
        }
    }
}
