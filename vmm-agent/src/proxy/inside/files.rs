//! Carries files and trees piece by piece, so the host's memory does not grow with them.

use axum::body::Body;
use axum::response::IntoResponse;
use futures::stream;
use hearth_protocol::guest::{Download, Upload, Watch, json_line};
use hearth_protocol::inside::{FileEvent, Operation};
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http_body_util::Limited;
use tokio::io::AsyncWriteExt;

use super::lines::{Lines, Resumable};
use super::{Answer, Asked, json};
use crate::guest::reply;

/// Clients hold a listing in memory. An honest guest's longest is well within this.
const MOST_LISTING_BYTES: usize = 128 << 20;

pub(super) async fn download(asked: &Asked, download: Download) -> Answer {
    let pass = asked.visit(Operation::ReadFiles).await?.pass;
    let (length, stream) = pass.channel.begin(&download).await?;
    pass.exchange.answered();
    let pieces = stream::try_unfold((stream, pass), async |(mut stream, pass)| {
        let bytes = stream.next_bytes().await?;
        pass.exchange.touch();
        Ok::<_, std::io::Error>((!bytes.is_empty()).then_some((bytes, (stream, pass))))
    });
    let (kind, most) = match download {
        Download::File(_) => ("application/octet-stream", usize::MAX),
        Download::Tree(_) => ("application/x-tar", usize::MAX),
        Download::Listing(_) => ("application/json", MOST_LISTING_BYTES),
    };
    let (length, body) = (length.map(|it| [(CONTENT_LENGTH, it)]), Body::from_stream(pieces));
    Ok(([(CONTENT_TYPE, kind)], length, Body::new(Limited::new(body, most))).into_response())
}

pub(super) async fn upload(asked: &mut Asked, upload: Upload) -> Answer {
    let pass = asked.visit(Operation::WriteFiles).await?.pass;
    // Dropped before its end, it tells the guest that the upload is broken.
    let mut stream = pass.channel.send(&upload).await?;
    loop {
        let Some(bytes) = asked.next_bytes().await? else {
            let _ = stream.shutdown().await;
            break;
        };
        // If the guest takes no more, its reply says why.
        if stream.write_all(&bytes).await.is_err() {
            break;
        }
    }
    Ok(json(reply::<Upload>(&mut stream).await?))
}

impl Resumable for Watch {
    fn advance(&mut self, _: u64) {}

    fn gap() -> Option<Vec<u8>> {
        Some(json_line(&FileEvent::Missed))
    }
}

pub(super) async fn watch(asked: &Asked) -> Answer {
    let call = Watch(asked.query()?);
    let mut visit = asked.visit(Operation::ReadFiles).await?;
    let ((), stream) = visit.pass.channel.begin(&call).await?;
    visit.linger(true);
    Ok(Lines { visit, call, stream }.after(&FileEvent::Watching, asked.expires_at))
}
