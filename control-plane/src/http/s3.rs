//! As much of S3 as it takes to hand over a zip. Each account has every bucket, with no need to
//! make one.

use std::sync::Arc;

use anyhow::anyhow;
use async_trait::async_trait;
use axum::body::Body;
use axum::response::Response;
use futures::TryStreamExt;
use hearth_protocol::{AccountId, Timestamp};
use hyper::body::Incoming;
use object_store::ObjectStoreExt;
use object_store::buffered::BufWriter;
use s3s::auth::{S3Auth, SecretKey};
use s3s::crypto::{Checksum, Md5};
use s3s::dto::{
    CreateBucketInput, CreateBucketOutput, ETag, HeadBucketInput, HeadBucketOutput,
    HeadObjectInput, HeadObjectOutput, PutObjectInput, PutObjectOutput, StreamingBlob,
};
use s3s::service::{S3Service, S3ServiceBuilder};
use s3s::{S3, S3Error, S3Request, S3Response, S3Result, s3_error};
use tokio::io::AsyncWriteExt;
use uuid::Uuid;

use crate::store::{ObjectName, ObjectRecord};
use crate::{AccessKey, ControlPlane};

/// S3's own limit for one upload.
const MAX_OBJECT_BYTES: i64 = 5 << 30;

pub(super) fn service(plane: Arc<ControlPlane>) -> S3Service {
    let mut service = S3ServiceBuilder::new(Objects(Arc::clone(&plane)));
    service.set_auth(Objects(plane));
    service.build()
}

pub(super) async fn answer(
    service: &S3Service,
    request: http::Request<Incoming>,
) -> crate::error::Result<Response> {
    let response = service.call(request.map(Into::into)).await;
    Ok(response.map_err(|error| anyhow!("answering an S3 request: {error:?}"))?.map(Body::new))
}

struct Objects(Arc<ControlPlane>);

impl Objects {
    async fn key(&self, id: &str) -> S3Result<AccessKey> {
        self.0.store.key(id).await.map_err(internal)?.ok_or_else(|| s3_error!(InvalidAccessKeyId))
    }

    async fn account<T>(&self, request: &S3Request<T>) -> S3Result<AccountId> {
        let credentials = request.credentials.as_ref().ok_or_else(|| s3_error!(AccessDenied))?;
        Ok(self.key(&credentials.access_key).await?.account)
    }

    async fn store_blob(&self, body: StreamingBlob) -> S3Result<ObjectRecord> {
        let blob = Uuid::new_v4().simple().to_string();
        let mut writer = BufWriter::new(Arc::clone(&self.0.blobs), blob.as_str().into());
        let (mut md5, mut size) = (Md5::new(), 0);
        let write = async {
            let mut body = body.map_err(|error| s3_error!(IncompleteBody, "{error}"));
            while let Some(chunk) = body.try_next().await? {
                md5.update(&chunk);
                size += chunk.len() as u64;
                writer.put(chunk).await.map_err(internal)?;
            }
            Ok(())
        };
        if let Err(error) = write.await {
            let _ = writer.abort().await;
            return Err(error);
        }
        writer.shutdown().await.map_err(internal)?;
        Ok(ObjectRecord {
            blob,
            size,
            etag: hex::encode(md5.finalize()),
            modified_at: Timestamp::now(),
        })
    }
}

#[async_trait]
impl S3Auth for Objects {
    async fn get_secret_key(&self, id: &str) -> S3Result<SecretKey> {
        Ok(self.key(id).await?.secret.expose().into())
    }
}

#[async_trait]
impl S3 for Objects {
    async fn create_bucket(
        &self,
        _: S3Request<CreateBucketInput>,
    ) -> S3Result<S3Response<CreateBucketOutput>> {
        Ok(S3Response::new(CreateBucketOutput::default()))
    }

    async fn head_bucket(
        &self,
        _: S3Request<HeadBucketInput>,
    ) -> S3Result<S3Response<HeadBucketOutput>> {
        Ok(S3Response::new(HeadBucketOutput::default()))
    }

    async fn put_object(
        &self,
        request: S3Request<PutObjectInput>,
    ) -> S3Result<S3Response<PutObjectOutput>> {
        let account = self.account(&request).await?;
        let PutObjectInput { bucket, key, body, content_length, .. } = request.input;
        if content_length.ok_or_else(|| s3_error!(MissingContentLength))? > MAX_OBJECT_BYTES {
            return Err(s3_error!(EntityTooLarge, "An object may have 5 GiB at most."));
        }
        let object = self.store_blob(body.unwrap_or_else(|| s3s::Body::empty().into())).await?;
        let name = ObjectName { account, bucket: &bucket, key: &key };
        if let Some(replaced) = self.0.store.put_object(name, &object).await.map_err(internal)? {
            self.0.blobs.delete(&replaced.blob.into()).await.map_err(internal)?;
        }
        Ok(S3Response::new(PutObjectOutput {
            e_tag: Some(ETag::Strong(object.etag)),
            ..Default::default()
        }))
    }

    async fn head_object(
        &self,
        request: S3Request<HeadObjectInput>,
    ) -> S3Result<S3Response<HeadObjectOutput>> {
        let HeadObjectInput { bucket, key, .. } = &request.input;
        let name = ObjectName { account: self.account(&request).await?, bucket, key };
        let object = self
            .0
            .store
            .object(name)
            .await
            .map_err(internal)?
            .ok_or_else(|| s3_error!(NoSuchKey))?;
        Ok(S3Response::new(HeadObjectOutput {
            content_length: object.size.try_into().ok(),
            e_tag: Some(ETag::Strong(object.etag)),
            last_modified: Some(std::time::SystemTime::from(object.modified_at).into()),
            ..Default::default()
        }))
    }
}

fn internal(error: impl Into<anyhow::Error>) -> S3Error {
    tracing::error!("{:#}", error.into());
    s3_error!(InternalError)
}
