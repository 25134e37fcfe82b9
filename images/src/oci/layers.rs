//! Unpacks an image's layers while they arrive, several at a time.

use std::io::Read;

use anyhow::{Context, Result, ensure};
use oci_spec::image::Digest;
use parking_lot::Mutex;

use super::{Reading, Verified};
use crate::layer::{Dialect, Key};
use crate::{Layer, Site, decompress};

/// As many as Docker fetches at once.
const WORKERS: usize = 3;
/// Empty and repeated layers do not count in an image, so this is above that limit.
const MOST_LAYERS: usize = 500;

/// `open` is asked only for the layers that the store lacks, by their number. A layer is kept by
/// the digest of its plain archive, so it is shared however it was compressed or came.
pub(super) fn unpack(
    digests: &[Digest],
    site: &Site,
    open: impl Fn(usize, Reading<Layer>) -> Result<Layer> + Sync,
) -> Result<Vec<Layer>> {
    ensure!(digests.len() <= MOST_LAYERS, "it has more than {MOST_LAYERS} layers");
    let one = |number: usize| {
        let digest = &digests[number];
        let mut unpack = |blob: &mut dyn Read| {
            site.store.unpack_as(Dialect::Oci, Verified::new(decompress(blob)?, digest)?)
        };
        let layer = site.store.once(Key::of("unpacked", digest), || open(number, &mut unpack));
        layer.with_context(|| format!("layer {}", number + 1))
    };
    let (waiting, done) = (Mutex::new(0..digests.len()), Mutex::new(Vec::new()));
    let next = || waiting.lock().next();
    std::thread::scope(|threads| {
        for _ in 0..WORKERS {
            threads.spawn(|| {
                while let Some(number) = next() {
                    let layer = one(number).inspect_err(|_| *waiting.lock() = 0..0);
                    done.lock().push((number, layer));
                }
            });
        }
    });
    let mut done = done.into_inner();
    done.sort_by_key(|(number, _)| *number);
    done.into_iter().map(|(_, layer)| layer).collect()
}
