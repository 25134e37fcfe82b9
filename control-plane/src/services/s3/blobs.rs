//! Stores an upload's bytes, and holds them to the checksums that came with it.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD as BASE64;
use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use hearth_protocol::Timestamp;
use http::HeaderMap;
use object_store::ObjectStoreExt;
use object_store::buffered::BufWriter;
use s3s::checksum::ChecksumHasher;
use s3s::crypto::{Checksum, Md5};
use s3s::{S3Request, S3Result, TrailingHeaders, s3_error};
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;
use uuid::Uuid;

use super::internal;
use crate::ControlPlane;
use crate::http::READ_PATIENCE;
use crate::store::ObjectRecord;

/// S3's own limit for one upload, and ours for any object.
pub(crate) const MAX_OBJECT_BYTES: u64 = 5 << 30;
pub(super) const CHECKSUM_PREFIX: &str = "x-amz-checksum-";

/// The checksums that a request gives in its headers, or promises for its trailer.
#[derive(Default)]
pub(crate) struct Promised {
    headers: HeaderMap,
    trailer: Option<TrailingHeaders>,
}

impl Promised {
    pub(super) fn by<T>(request: &S3Request<T>) -> Self {
        Self { headers: request.headers.clone(), trailer: request.trailing_headers.clone() }
    }

    /// For a request whose own body is not the object's.
    pub(super) fn without_md5(mut self) -> Self {
        self.headers.remove("content-md5");
        self
    }

    fn hasher(&self) -> ChecksumHasher {
        let wants = |algorithm| {
            let name = format!("{CHECKSUM_PREFIX}{algorithm}");
            self.headers.contains_key(&name)
                || self.headers.get("x-amz-trailer").is_some_and(|it| *it == name)
        };
        ChecksumHasher {
            crc32: wants("crc32").then(Default::default),
            crc32c: wants("crc32c").then(Default::default),
            crc64nvme: wants("crc64nvme").then(Default::default),
            sha1: wants("sha1").then(Default::default),
            sha256: wants("sha256").then(Default::default),
        }
    }

    fn check(mut self, md5: &[u8], hasher: ChecksumHasher) -> S3Result<()> {
        self.headers.extend(self.trailer.and_then(|trailer| trailer.take()).unwrap_or_default());
        let sums = hasher.finalize();
        let actual = [
            ("content-md5", Some(BASE64.encode(md5))),
            ("x-amz-checksum-crc32", sums.checksum_crc32),
            ("x-amz-checksum-crc32c", sums.checksum_crc32c),
            ("x-amz-checksum-crc64nvme", sums.checksum_crc64nvme),
            ("x-amz-checksum-sha1", sums.checksum_sha1),
            ("x-amz-checksum-sha256", sums.checksum_sha256),
        ];
        let differs = |(name, sum): &(&str, Option<String>)| {
            self.headers.get(*name).is_some_and(|it| sum.as_ref().is_none_or(|sum| it != sum))
        };
        match actual.into_iter().find(differs) {
            Some((name, _)) => Err(s3_error!(
                BadDigest,
                "The {name} you specified did not match what was received."
            )),
            None => Ok(()),
        }
    }
}

impl ControlPlane {
    /// Nothing is kept of a body that fails.
    pub(crate) async fn store_blob<E: std::fmt::Display>(
        &self,
        mut body: impl Stream<Item = Result<Bytes, E>> + Unpin,
        promised: Promised,
    ) -> S3Result<ObjectRecord> {
        let blob = Uuid::new_v4().simple().to_string();
        let mut writer = BufWriter::new(Arc::clone(&self.blobs), blob.as_str().into());
        let write = async {
            let (mut md5, mut hasher, mut size) = (Md5::new(), promised.hasher(), 0);
            loop {
                let chunk = timeout(READ_PATIENCE, body.try_next())
                    .await
                    .map_err(|_| s3_error!(RequestTimeout))?;
                let Some(chunk) = chunk.map_err(|error| s3_error!(IncompleteBody, "{error}"))?
                else {
                    break;
                };
                md5.update(&chunk);
                hasher.update(&chunk);
                size += chunk.len() as u64;
                check_size(size)?;
                writer.put(chunk).await.map_err(internal)?;
            }
            let md5 = md5.finalize();
            promised.check(&md5, hasher).map(|()| (size, hex::encode(md5)))
        };
        let written = write.await;
        match &written {
            Ok(_) => writer.shutdown().await.map_err(internal)?,
            Err(_) => writer.abort().await.map_err(internal)?,
        }
        written.map(|(size, etag)| ObjectRecord { blob, size, etag, modified_at: Timestamp::now() })
    }

    pub(crate) async fn delete_blobs(
        &self,
        objects: impl IntoIterator<Item = ObjectRecord>,
    ) -> anyhow::Result<()> {
        for blob in Vec::from_iter(objects.into_iter().map(|object| object.blob)) {
            self.blobs.delete(&blob.into()).await?;
        }
        Ok(())
    }
}

pub(super) fn check_size(bytes: u64) -> S3Result<()> {
    (bytes <= MAX_OBJECT_BYTES)
        .then_some(())
        .ok_or_else(|| s3_error!(EntityTooLarge, "An object may have 5 GiB at most."))
}
