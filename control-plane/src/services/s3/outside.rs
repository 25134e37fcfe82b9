//! Fetches a build's zip from a bucket elsewhere, with the credentials that the operator gave for it.

use anyhow::{Result, anyhow};
use hearth_protocol::cluster::Bucket;
use object_store::ObjectStoreExt;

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
        let s3 = crate::bucket::connect(&Bucket {
            name: bucket.name.clone(),
            url: bucket.url.clone(),
            region: bucket.region.clone(),
            access_key_id: Some(bucket.access_key_id.clone()),
            secret_access_key: Some(bucket.secret_access_key.clone()),
        })?;
        let key = object_store::path::Path::parse(key)?;
        let object =
            tokio::time::timeout(std::time::Duration::from_secs(60), s3.get(&key)).await??;
        self.store_blob(object.into_stream(), Promised::default())
            .await
            .map_err(|error| anyhow!("{error}"))
    }
}
