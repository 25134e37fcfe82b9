//! Images that others made, from a registry or from an archive. Every digest is verified.

mod archive;
mod auth;
mod digest;
mod layers;
mod registry;

use std::io::Read;

use anyhow::{Context, Result, bail, ensure};
use oci_spec::image::{Descriptor, Digest};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

pub use self::archive::IMAGE_INDEXES;
pub(crate) use self::archive::load;
pub(crate) use self::digest::Verified;
pub(crate) use self::registry::pull;
use crate::{Config, Layer, Site};

pub(crate) const OS: &str = "linux";
pub(crate) const ARCHITECTURE: &str = "amd64";
/// For a manifest or an image's settings. Registries take no more either.
const MOST_DOCUMENT_MIB: u64 = 4;
const MOST_NESTED_INDEXES: usize = 4;

type Reading<'a, T> = &'a mut dyn FnMut(&mut dyn Read) -> Result<T>;

/// Where an image's parts are kept by digest.
trait Repository: Sync {
    /// Neither of these two verifies what it gives.
    fn manifest(&self, digest: &Digest) -> Result<Vec<u8>>;

    fn blob<T>(&self, digest: &Digest, reading: Reading<T>) -> Result<T>;
}

/// A manifest or an index, in OCI's form or in Docker's.
#[derive(Deserialize)]
struct Manifest {
    manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
}

#[derive(Deserialize)]
struct Settings {
    architecture: String,
    os: String,
    config: Option<Map<String, Value>>,
    rootfs: RootFs,
}

#[derive(Deserialize)]
struct RootFs {
    /// Of each layer's archive, uncompressed.
    diff_ids: Option<Vec<Digest>>,
}

/// The image for this host that `top`, a manifest or an index, leads to.
fn image(repository: &impl Repository, top: &[u8], site: &Site) -> Result<(Config, Vec<Layer>)> {
    let mut manifest: Manifest = parse(top, "manifest")?;
    for _ in 0..MOST_NESTED_INDEXES {
        let Some(entries) = &manifest.manifests else { break };
        let digest = choose(entries)?;
        manifest = parse(
            &digest::document(digest, &site.store, || repository.manifest(digest))?,
            "manifest",
        )?;
    }
    let settings = manifest.config.context("its manifest is of an old or unknown kind")?;
    let settings = digest::document(settings.digest(), &site.store, || {
        repository.blob(settings.digest(), &mut |blob| read_document(blob))
    })?;
    let blobs = manifest.layers.unwrap_or_default();
    let (config, digests) = read_settings(&settings, blobs.len())?;
    let layers = layers::unpack(&digests, site, |number, unpack| {
        let (digest, size) = (blobs[number].digest(), blobs[number].size());
        site.store.allowance.limits.admit(0, size)?;
        site.runner.say(format!(
            "Fetching layer {} of {} ({:.1} MB)",
            number + 1,
            blobs.len(),
            size as f64 / 1e6
        ));
        repository.blob(digest, &mut |blob| {
            let mut blob = Verified::new(site.store.allowance.watch(blob.take(size)), digest)?;
            unpack(&mut blob).map_err(|error| blob.explain(error))
        })
    })?;
    Ok((config, layers))
}

fn choose(entries: &[Descriptor]) -> Result<&Digest> {
    let platform = |entry: &Descriptor| {
        let platform = entry.platform().as_ref()?;
        let variant = platform.variant().iter().filter(|it| !matches!(it.as_str(), "" | "v1"));
        let name = format!("{}/{}", platform.os(), platform.architecture());
        Some(variant.fold(name, |name, variant| format!("{name}/{variant}")))
    };
    let ours = format!("{OS}/{ARCHITECTURE}");
    let fits = |entry: &&Descriptor| platform(entry).is_none_or(|it| it == ours);
    let Some(first) = entries.iter().find(fits) else {
        let others: Vec<_> =
            entries.iter().filter_map(platform).filter(|it| !it.contains("unknown")).collect();
        bail!("it has no image for {ours}, only for [{}]", others.join(", "));
    };
    let name = |entry: &Descriptor| {
        entry.annotations().as_ref()?.get(oci_spec::image::ANNOTATION_REF_NAME).cloned()
    };
    let is_rival = |it: &&Descriptor| it.digest() != first.digest() && name(it) != name(first);
    ensure!(
        !entries.iter().filter(fits).any(|it| is_rival(&it)),
        "it holds several images; save one alone"
    );
    Ok(first.digest())
}

/// Returns the digests of its layers too.
fn read_settings(bytes: &[u8], layer_count: usize) -> Result<(Config, Vec<Digest>)> {
    let Settings { architecture, os, config, rootfs } = parse(bytes, "configuration")?;
    ensure!(
        (&*os, &*architecture) == (OS, ARCHITECTURE),
        "it is an image for {os}/{architecture}, and this host runs {OS}/{ARCHITECTURE}"
    );
    let digests = rootfs.diff_ids.unwrap_or_default();
    ensure!(
        digests.len() == layer_count,
        "its manifest and its configuration list different layers"
    );
    let mut config = config.unwrap_or_default();
    config.retain(|_, value| !value.is_null());
    Ok((serde_json::from_value(config.into()).context("reading its configuration")?, digests))
}

fn read_document(reader: impl Read) -> Result<Vec<u8>> {
    let (mut bytes, most) = (Vec::new(), MOST_DOCUMENT_MIB << 20);
    reader.take(most + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= most, "a document of it is larger than {MOST_DOCUMENT_MIB} MiB");
    Ok(bytes)
}

fn parse<T: DeserializeOwned>(bytes: &[u8], what: &str) -> Result<T> {
    serde_json::from_slice(bytes).with_context(|| format!("reading its {what}"))
}
