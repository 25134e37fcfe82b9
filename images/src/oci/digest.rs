//! Holds bytes to the digest by which they were asked for.

use std::io::{self, Read};

use anyhow::{Result, ensure};
use oci_spec::image::{Digest, DigestAlgorithm};
use sha2::{Digest as _, Sha256};

use crate::LayerStore;
use crate::layer::Key;

/// A reader that fails at the end of its bytes, if they have another digest.
pub(crate) struct Verified<R> {
    reader: R,
    hash: Sha256,
    expected: Digest,
}

impl<R: Read> Verified<R> {
    pub(crate) fn new(reader: R, expected: &Digest) -> Result<Self> {
        let algorithm = expected.algorithm();
        ensure!(*algorithm == DigestAlgorithm::Sha256, "{algorithm} digests are not supported");
        Ok(Self { reader, hash: Sha256::new(), expected: expected.clone() })
    }

    /// Damaged bytes trip their reader long before their end. This names the damage, if any.
    pub(super) fn explain(mut self, error: anyhow::Error) -> anyhow::Error {
        match io::copy(&mut self, &mut io::sink()) {
            Err(damage) if damage.kind() == io::ErrorKind::InvalidData => damage.into(),
            _ => error,
        }
    }
}

impl<R: Read> Read for Verified<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.reader.read(buffer)?;
        self.hash.update(&buffer[..length]);
        if length == 0 && !buffer.is_empty() {
            let actual = hex::encode(self.hash.clone().finalize());
            if actual != self.expected.digest() {
                let message =
                    format!("its digest is sha256:{actual}, and should be {}", self.expected);
                return Err(io::Error::new(io::ErrorKind::InvalidData, message));
            }
        }
        Ok(length)
    }
}

pub(super) fn verify(bytes: &[u8], digest: &Digest) -> Result<()> {
    Ok(io::copy(&mut Verified::new(bytes, digest)?, &mut io::sink()).map(drop)?)
}

/// A document never changes, so `fetch` is called only if the store does not have it.
pub(super) fn document(
    digest: &Digest,
    store: &LayerStore,
    fetch: impl FnOnce() -> Result<Vec<u8>>,
) -> Result<Vec<u8>> {
    let key = Key::of("document", digest);
    if let Some(bytes) = store.memo(key).filter(|bytes| verify(bytes, digest).is_ok()) {
        return Ok(bytes);
    }
    let bytes = fetch()?;
    verify(&bytes, digest)?;
    store.keep_memo(key, &bytes).map(|()| bytes)
}
