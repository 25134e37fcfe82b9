//! Images: reading and deleting them.

use hearth_protocol::ImageName;
use hearth_protocol::api::{Deletion, ErrorKind, Image, ImageState, Page, image_arn};
use serde::Deserialize;

use super::Plane;
use super::paging::Paging;
use crate::Caller;
use crate::error::{Error, Result, invalid, not_found};
use crate::store::ImageRecord;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct OnImage<T = ()> {
    pub(super) image_identifier: String,
    #[serde(flatten)]
    pub(super) rest: T,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ListImages {
    name_filter: Option<String>,
    #[serde(flatten)]
    paging: Paging,
}

impl Caller {
    pub(super) fn image_arn(&self, name: &ImageName) -> String {
        image_arn(&self.region, self.account, name)
    }

    /// Reads an image's ARN, or its bare name.
    pub(super) fn image_name(&self, identifier: &str) -> Result<ImageName> {
        let name = match identifier.splitn(7, ':').collect::<Vec<_>>()[..] {
            [name] => name,
            ["arn", _, "lambda", _, account, "microvm-image", name]
                if account == self.account.to_string() =>
            {
                name
            }
            ["arn", _, "lambda", _, _, _, ..] => {
                let message =
                    format!("{identifier} is not an image of the account {}.", self.account);
                return Err(ErrorKind::AccessDenied.because(message).into());
            }
            _ => "",
        };
        name.parse().map_err(|_| invalid(format!("Invalid ARN format: {identifier}")))
    }
}

pub(crate) async fn get(plane: Plane, caller: Caller, input: OnImage) -> Result<Image> {
    find(&plane, &caller, &caller.image_name(&input.image_identifier)?).await
}

pub(crate) async fn list(
    plane: Plane,
    caller: Caller,
    ListImages { name_filter, paging }: ListImages,
) -> Result<Page<Image>> {
    let after = paging.after(&plane.seal_key)?;
    let images = plane
        .store
        .images(caller.account, &name_filter.unwrap_or_default(), after, paging.limit())
        .await?;
    let page = paging.page(&plane.seal_key, images, |last| last.name.clone());
    Ok(page.map(|record| Image { tags: None, updated_at: None, ..describe(&caller, record) }))
}

/// The records go at once, and the snapshots soon after.
pub(crate) async fn delete(plane: Plane, caller: Caller, input: OnImage) -> Result<Deletion> {
    let name = caller.image_name(&input.image_identifier)?;
    if !plane.store.delete_image(caller.account, &name).await? {
        return Err(invalid(match find(&plane, &caller, &name).await?.state {
            state @ (ImageState::Creating | ImageState::Updating) => {
                format!("Cannot delete MicroVM image in its current state: {state}")
            }
            _ => "Cannot delete microvm image with running microvms.".into(),
        }));
    }
    plane.untidy.notify_one();
    Ok(Deletion {
        image_identifier: caller.image_arn(&name),
        image_version: None,
        state: ImageState::Deleting,
    })
}

pub(super) async fn find(plane: &Plane, caller: &Caller, name: &ImageName) -> Result<Image> {
    let missing = || {
        not_found(format!("MicroVMImage not found for MicroVMImageID: {}", caller.image_arn(name)))
    };
    Ok(describe(caller, plane.store.image(caller.account, name).await?.ok_or_else(missing)?))
}

pub(super) fn busy(state: ImageState) -> Error {
    ErrorKind::Conflict.because(format!("MicroVM Image is already in state: {state}")).into()
}

fn describe(caller: &Caller, record: ImageRecord) -> Image {
    Image {
        image_arn: caller.image_arn(&record.name),
        name: record.name,
        state: record.state,
        latest_active_image_version: record.latest_active,
        latest_failed_image_version: record.latest_failed,
        created_at: record.created_at,
        updated_at: Some(record.updated_at),
        tags: Some(record.tags),
    }
}
