//! The S3 operations that are served.

use std::time::SystemTime;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};
use hearth_protocol::api::ApiError;
use hearth_protocol::{AccountId, Timestamp};
use object_store::{GetOptions, ObjectStoreExt};
use s3s::crypto::{Checksum, Md5};
use s3s::dto::*;
use s3s::{S3, S3Request, S3Response, S3Result, s3_error};
use uuid::Uuid;

use super::blobs::{Promised, check_size};
use super::{Objects, account, internal};
use crate::store::{ObjectName, ObjectRecord, UploadId};

type Answer<T> = S3Result<S3Response<T>>;

const MOST_PARTS: i32 = 10_000;

fn done<T: Default>() -> Answer<T> {
    Ok(S3Response::new(T::default()))
}

impl Objects {
    async fn find(&self, name: ObjectName<'_>) -> S3Result<ObjectRecord> {
        self.0.store.object(name).await.map_err(internal)?.ok_or_else(|| s3_error!(NoSuchKey))
    }

    async fn receive(
        &self,
        name: ObjectName<'_>,
        body: Option<StreamingBlob>,
        length: Option<i64>,
        promised: Promised,
    ) -> S3Result<ETag> {
        check_size(length.unwrap_or(0).unsigned_abs())?;
        let object =
            self.0.store_blob(body.unwrap_or_else(|| s3s::Body::empty().into()), promised).await?;
        self.name(name, object).await
    }

    async fn name(&self, name: ObjectName<'_>, object: ObjectRecord) -> S3Result<ETag> {
        let (quota, etag) =
            (self.0.config.quotas_of(name.account).object_bytes, object.etag.clone());
        let (unused, outcome) = match self.0.store.put_object(name, &object, quota).await {
            Ok(replaced) => (replaced, Ok(ETag::Strong(etag))),
            Err(error) => (Some(object), Err(error)),
        };
        self.0.delete_blobs(unused).await.map_err(internal)?;
        outcome.map_err(|error| match error.downcast::<ApiError>() {
            Ok(refusal) => s3_error!(AccessDenied, "{}", refusal.message),
            Err(error) => internal(error),
        })
    }

    async fn upload(&self, account: AccountId, id: &str) -> S3Result<UploadId> {
        let upload = UploadId::new(id);
        self.find(upload.part(account, UploadId::MARKER))
            .await
            .map_err(|_| s3_error!(NoSuchUpload))?;
        Ok(upload)
    }

    async fn end_upload(&self, account: AccountId, upload: &UploadId) -> S3Result<()> {
        let parts = self.0.store.remove_upload(account, upload).await.map_err(internal)?;
        self.0.delete_blobs(parts).await.map_err(internal)
    }
}

#[async_trait]
impl S3 for Objects {
    async fn create_bucket(&self, _: S3Request<CreateBucketInput>) -> Answer<CreateBucketOutput> {
        done()
    }

    async fn head_bucket(&self, _: S3Request<HeadBucketInput>) -> Answer<HeadBucketOutput> {
        done()
    }

    /// No bucket is ever public.
    async fn put_public_access_block(
        &self,
        _: S3Request<PutPublicAccessBlockInput>,
    ) -> Answer<PutPublicAccessBlockOutput> {
        done()
    }

    /// Set-up tools insist on this and the next. Neither has any effect.
    async fn put_bucket_versioning(
        &self,
        _: S3Request<PutBucketVersioningInput>,
    ) -> Answer<PutBucketVersioningOutput> {
        done()
    }

    async fn put_bucket_encryption(
        &self,
        _: S3Request<PutBucketEncryptionInput>,
    ) -> Answer<PutBucketEncryptionOutput> {
        done()
    }

    async fn put_object(&self, request: S3Request<PutObjectInput>) -> Answer<PutObjectOutput> {
        let (account, promised) = (account(&request)?, Promised::by(&request));
        let PutObjectInput { bucket, key, body, content_length, .. } = request.input;
        let tag = self
            .receive(
                ObjectName { account, bucket: &bucket, key: &key },
                body,
                content_length,
                promised,
            )
            .await?;
        Ok(S3Response::new(PutObjectOutput { e_tag: Some(tag), ..Default::default() }))
    }

    async fn head_object(&self, request: S3Request<HeadObjectInput>) -> Answer<HeadObjectOutput> {
        let HeadObjectInput { bucket, key, .. } = &request.input;
        let object = self.find(ObjectName { account: account(&request)?, bucket, key }).await?;
        Ok(S3Response::new(HeadObjectOutput {
            content_length: object.size.try_into().ok(),
            e_tag: Some(ETag::Strong(object.etag)),
            last_modified: Some(SystemTime::from(object.modified_at).into()),
            ..Default::default()
        }))
    }

    async fn get_object(&self, request: S3Request<GetObjectInput>) -> Answer<GetObjectOutput> {
        let GetObjectInput { bucket, key, range, .. } = &request.input;
        let object = self.find(ObjectName { account: account(&request)?, bucket, key }).await?;
        let range = range.map(|range| range.check(object.size)).transpose()?;
        let options = GetOptions { range: range.clone().map(Into::into), ..GetOptions::default() };
        let content =
            self.0.blobs.get_opts(&object.blob.into(), options).await.map_err(internal)?;
        Ok(S3Response::new(GetObjectOutput {
            content_length: (content.range.end - content.range.start).try_into().ok(),
            content_range: range
                .map(|it| format!("bytes {}-{}/{}", it.start, it.end - 1, object.size)),
            e_tag: Some(ETag::Strong(object.etag)),
            last_modified: Some(SystemTime::from(object.modified_at).into()),
            body: Some(
                s3s::Body::http_body_unsync(axum::body::Body::from_stream(content.into_stream()))
                    .into(),
            ),
            ..Default::default()
        }))
    }

    async fn delete_object(
        &self,
        request: S3Request<DeleteObjectInput>,
    ) -> Answer<DeleteObjectOutput> {
        let DeleteObjectInput { bucket, key, .. } = &request.input;
        let removed = self
            .0
            .store
            .remove_object(ObjectName { account: account(&request)?, bucket, key })
            .await;
        self.0.delete_blobs(removed.map_err(internal)?).await.map_err(internal)?;
        done()
    }

    async fn create_multipart_upload(
        &self,
        request: S3Request<CreateMultipartUploadInput>,
    ) -> Answer<CreateMultipartUploadOutput> {
        let id = Uuid::new_v4().simple().to_string();
        self.receive(
            UploadId::new(&id).part(account(&request)?, UploadId::MARKER),
            None,
            None,
            Promised::default(),
        )
        .await?;
        let CreateMultipartUploadInput { bucket, key, .. } = request.input;
        Ok(S3Response::new(CreateMultipartUploadOutput {
            bucket: Some(bucket),
            key: Some(key),
            upload_id: Some(id),
            ..Default::default()
        }))
    }

    async fn upload_part(&self, request: S3Request<UploadPartInput>) -> Answer<UploadPartOutput> {
        let (account, promised) = (account(&request)?, Promised::by(&request));
        let UploadPartInput { upload_id, part_number, body, content_length, .. } = request.input;
        if !(1..=MOST_PARTS).contains(&part_number) {
            return Err(s3_error!(
                InvalidArgument,
                "A part's number must be from 1 to {MOST_PARTS}."
            ));
        }
        let (upload, number) = (self.upload(account, &upload_id).await?, part_number.to_string());
        let tag =
            self.receive(upload.part(account, &number), body, content_length, promised).await?;
        Ok(S3Response::new(UploadPartOutput { e_tag: Some(tag), ..Default::default() }))
    }

    async fn complete_multipart_upload(
        &self,
        request: S3Request<CompleteMultipartUploadInput>,
    ) -> Answer<CompleteMultipartUploadOutput> {
        let account = account(&request)?;
        // A composite checksum is made of the parts', which were checked as they came.
        let is_of_whole = request
            .input
            .checksum_type
            .as_ref()
            .is_some_and(|it| it.as_str() == ChecksumType::FULL_OBJECT);
        let promised =
            if is_of_whole { Promised::by(&request).without_md5() } else { Promised::default() };
        let CompleteMultipartUploadInput { bucket, key, upload_id, multipart_upload, .. } =
            request.input;
        let upload = self.upload(account, &upload_id).await?;
        let listed = multipart_upload.and_then(|upload| upload.parts).unwrap_or_default();
        if listed.is_empty() || !listed.is_sorted_by(|a, b| a.part_number < b.part_number) {
            return Err(s3_error!(InvalidPartOrder));
        }
        let (mut parts, mut md5s) = (Vec::new(), Md5::new());
        for CompletedPart { part_number, e_tag, .. } in listed {
            let part =
                self.find(upload.part(account, &part_number.unwrap_or(-1).to_string())).await.ok();
            let part = part
                .filter(|part| e_tag.is_some_and(|it| it.value() == part.etag))
                .ok_or_else(|| s3_error!(InvalidPart))?;
            md5s.update(&hex::decode(&part.etag).map_err(internal)?);
            parts.push(part.blob);
        }
        let (etag, blobs) =
            (format!("{}-{}", hex::encode(md5s.finalize()), parts.len()), &self.0.blobs);
        let read =
            async move |blob: String| blobs.get(&blob.into()).await.map(|it| it.into_stream());
        let joined = self
            .0
            .store_blob(futures::stream::iter(parts).then(read).try_flatten().boxed(), promised)
            .await?;
        let object = ObjectRecord { etag, modified_at: Timestamp::now(), ..joined };
        let tag = self.name(ObjectName { account, bucket: &bucket, key: &key }, object).await?;
        self.end_upload(account, &upload).await?;
        Ok(S3Response::new(CompleteMultipartUploadOutput {
            bucket: Some(bucket),
            key: Some(key),
            e_tag: Some(tag),
            ..Default::default()
        }))
    }

    async fn abort_multipart_upload(
        &self,
        request: S3Request<AbortMultipartUploadInput>,
    ) -> Answer<AbortMultipartUploadOutput> {
        let account = account(&request)?;
        self.end_upload(account, &self.upload(account, &request.input.upload_id).await?).await?;
        done()
    }
}
