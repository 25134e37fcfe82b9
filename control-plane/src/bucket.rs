//! S3: a cluster's own bucket, and those that zips are read from.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hearth_protocol::cluster::Bucket;
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::prefix::PrefixStore;
use object_store::{ClientOptions, ObjectStore, ObjectStoreExt, RetryConfig};
use uuid::Uuid;

use crate::Store;

/// For each piece of an answer. A whole object may take any time.
const READ_PATIENCE: Duration = Duration::from_secs(60);

/// The two parts of a cluster's bucket.
pub struct Shelves {
    /// The bytes of the objects that clients upload.
    pub blobs: Arc<dyn ObjectStore>,
    /// Layers, snapshots and suspended microVMs.
    pub parcels: Arc<dyn ObjectStore>,
    whole: AmazonS3,
    name: String,
}

pub fn open_bucket(bucket: &Bucket) -> Result<Shelves> {
    let s3 = connect(bucket).with_context(|| format!("the bucket {}", bucket.name))?;
    let shelf = |prefix| Arc::new(PrefixStore::new(s3.clone(), prefix));
    let (blobs, parcels) = (shelf("blobs"), shelf("parcels"));
    Ok(Shelves { blobs, parcels, whole: s3, name: bucket.name.clone() })
}

impl Shelves {
    /// Fails unless this machine can write there.
    pub async fn check(&self) -> Result<()> {
        let written = self.whole.put(&"probe".into(), "".into()).await;
        written.map(drop).with_context(|| format!("writing to the bucket {}", self.name))
    }

    /// Fails if it is another database's. Each deletes what it has no record of.
    pub async fn pair_with(&self, store: &Store) -> Result<()> {
        let (own, key) =
            (store.agree("cluster", Uuid::new_v4().to_string()).await?, "cluster".into());
        let owner = match self.whole.get(&key).await {
            Err(object_store::Error::NotFound { .. }) => {
                return Ok(self.whole.put(&key, own.into()).await.map(drop)?);
            }
            found => found?.bytes().await?,
        };
        ensure!(
            owner == own,
            "the bucket {} belongs to a cluster with another database; name that one, or an empty bucket",
            self.name
        );
        Ok(())
    }
}

pub(crate) fn connect(bucket: &Bucket) -> Result<AmazonS3> {
    let Bucket { name, url, region, access_key_id, secret_access_key } = bucket;
    ensure!(
        access_key_id.is_some() == secret_access_key.is_some(),
        "access_key_id and secret_access_key go together"
    );
    let s3 = match access_key_id.as_ref().zip(secret_access_key.as_ref()) {
        Some((id, secret)) => {
            AmazonS3Builder::new().with_access_key_id(id).with_secret_access_key(secret.expose())
        }
        None => AmazonS3Builder::from_env(),
    };
    let options = ClientOptions::new().with_timeout_disabled().with_read_timeout(READ_PATIENCE);
    let mut s3 = s3
        .with_bucket_name(name)
        .with_region(region)
        .with_retry(RetryConfig { max_retries: 3, ..RetryConfig::default() })
        .with_client_options(options.with_allow_http(true));
    if let Some(url) = url {
        s3 = s3.with_endpoint(url);
    }
    Ok(s3.build()?)
}
