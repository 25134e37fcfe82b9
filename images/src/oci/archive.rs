//! An image among the files of a zip: an OCI layout, or what `docker save` writes.

use std::path::Path;

use anyhow::{Context as _, Result, bail};
use oci_spec::image::Digest;
use serde::Deserialize;

use super::{MOST_DOCUMENT_MIB, Reading, Repository, digest, layers, parse, read_settings};
use crate::context::Context;
use crate::tree::{Content, Tree};
use crate::{Config, Layer, Site};

const DOCKER_INDEX: &str = "manifest.json";
const OCI_MARKER: &str = "oci-layout";
/// A saved image has one of these at its root.
pub const IMAGE_INDEXES: [&str; 2] = [DOCKER_INDEX, OCI_MARKER];

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Saved {
    config: String,
    layers: Option<Vec<String>>,
}

/// `None` if the zip holds no image.
pub(crate) fn load(zip: &Context, site: &Site) -> Result<Option<(Config, Vec<Layer>)>> {
    // Newer Dockers write both indexes. The OCI one may list platforms that were not saved.
    let index =
        zip.file(DOCKER_INDEX.as_ref())?.map(|it| it.bytes(MOST_DOCUMENT_MIB)).transpose()?;
    // Web apps have a file of that name too.
    if let Some(saved) = index.and_then(|it| parse::<Vec<Saved>>(&it, DOCKER_INDEX).ok()) {
        let [saved] = &saved[..] else { bail!("it holds {} images; save one alone", saved.len()) };
        return load_saved(zip, saved, site).map(Some);
    }
    if zip.file(OCI_MARKER.as_ref())?.is_none() {
        return Ok(None);
    }
    super::image(zip, &file(zip, "index.json")?.bytes(MOST_DOCUMENT_MIB)?, site).map(Some)
}

fn load_saved(zip: &Context, saved: &Saved, site: &Site) -> Result<(Config, Vec<Layer>)> {
    let settings = file(zip, &saved.config)?.bytes(MOST_DOCUMENT_MIB)?;
    let name = Path::new(&saved.config).file_stem().unwrap_or_default().to_string_lossy();
    if let Ok(digest) = format!("sha256:{}", name.trim_start_matches("sha256:")).parse() {
        digest::verify(&settings, &digest).context("reading its configuration")?;
    }
    let paths = saved.layers.as_deref().unwrap_or_default();
    let (config, digests) = read_settings(&settings, paths.len())?;
    let layers =
        layers::unpack(&digests, site, |number, unpack| file(zip, &paths[number])?.read(unpack));
    Ok((config, layers?))
}

fn file(zip: &Context, path: &str) -> Result<Content> {
    zip.file(path.as_ref())?.with_context(|| format!("it lacks {path}"))
}

impl Repository for Context {
    fn manifest(&self, digest: &Digest) -> Result<Vec<u8>> {
        self.blob(digest, &mut |blob| super::read_document(blob))
    }

    fn blob<T>(&self, digest: &Digest, reading: Reading<T>) -> Result<T> {
        file(self, &format!("blobs/{}/{}", digest.algorithm(), digest.digest()))?.read(reading)
    }
}
