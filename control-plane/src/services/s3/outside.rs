//! Fetches a build's zip from a bucket elsewhere, with the credentials that the operator gave for it.

use anyhow::{Result, anyhow};
use object_store::ObjectStoreExt;
use object_store::aws::AmazonS3Builder;
use object_store::{ClientOptions, RetryConfig};

use super::blobs::Promised;
use crate::store::ObjectRecord;
use crate::{ControlPlane, OutsideBucket};

impl ControlPlane {
    /// The copy has no name. The caller deletes it.
    pub(crate) async fn fetch_outside(
        &self,
        bucket: &OutsideBucket,
        key: &str,
    ) -> Result<ObjectRecord> {
        let mut s3 = AmazonS3Builder::new()
            .with_bucket_name(&bucket.name)
            .with_region(&bucket.region)
            .with_access_key_id(&bucket.access_key_id)
            .with_secret_access_key(bucket.secret_access_key.expose())
            .with_retry(RetryConfig { max_retries: 3, ..RetryConfig::default() })
            // Each piece has a time limit, so the whole needs none.
            .with_client_options(
                ClientOptions::new().with_timeout_disabled().with_allow_http(true),
            );
        if let Some(url) = &bucket.url {
            s3 = s3.with_endpoint(url);
        }
        let (s3, key) = (s3.build()?, object_store::path::Path::parse(key)?);
        let object =
            tokio::time::timeout(std::time::Duration::from_secs(60), s3.get(&key)).await??;
        self.store_blob(object.into_stream(), Promised::default())
            .await
            .map_err(|error| anyhow!("{error}"))
    }
}
