//! The host's end of the channel. Nothing that comes out of it is trusted.

use std::io;

use bytes::Bytes;
use h2::client::SendRequest;
use hearth_protocol::guest::{
    CONNECTION_WINDOW, Call, MAX_FRAME, MAX_MESSAGE, STREAM_WINDOW, Stream,
};
use http::Request;
use tokio::io::AsyncReadExt;
use tokio_util::task::AbortOnDropHandle;

use super::tunnel::AppClient;
use crate::engine::Link;

/// guest-init sends a status and no headers.
const MAX_HEADER_BYTES: u32 = 1024;

/// Dropping it cuts every stream.
pub(super) struct Connection {
    channel: Channel,
    _io: AbortOnDropHandle<Result<(), h2::Error>>,
}

impl Connection {
    /// Waits for nothing from the guest, so a first call can follow in the same breath.
    pub(super) async fn over(link: Link) -> Result<Self, h2::Error> {
        let (requests, io) = h2::client::Builder::new()
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_frame_size(MAX_FRAME)
            .max_header_list_size(MAX_HEADER_BYTES)
            .enable_push(false)
            .handshake(link)
            .await?;
        let streams = Streams(requests);
        let channel = Channel {
            http1: AppClient::pooled(streams.clone()),
            http2: AppClient::http2(streams.clone()),
            streams,
        };
        Ok(Self { channel, _io: AbortOnDropHandle::new(tokio::spawn(io)) })
    }

    pub(super) fn channel(&self) -> &Channel {
        &self.channel
    }
}

/// Good until the guest's next snapshot.
#[derive(Clone)]
pub(crate) struct Channel {
    pub(crate) streams: Streams,
    pub(crate) http1: AppClient,
    pub(crate) http2: AppClient,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum CallError {
    #[error("the channel to the guest was cut")]
    Cut(#[from] io::Error),
    #[error("the guest's reply makes no sense")]
    Garbled(#[from] serde_json::Error),
    #[error("{0}")]
    Refused(String),
}

impl Channel {
    pub(crate) async fn call<C: Call>(&self, call: C) -> Result<C::Reply, CallError> {
        let mut stream = self.streams.open(C::PATH).await?;
        stream.finish(serde_json::to_vec(&call)?)?;
        let mut reply = Vec::new();
        stream.take(MAX_MESSAGE).read_to_end(&mut reply).await?;
        serde_json::from_slice::<Result<_, _>>(&reply)?.map_err(CallError::Refused)
    }
}

#[derive(Clone)]
pub(crate) struct Streams(SendRequest<Bytes>);

impl Streams {
    pub(crate) async fn open(&self, path: &str) -> io::Result<Stream> {
        let request =
            Request::post(format!("http://guest{path}")).body(()).map_err(io::Error::other)?;
        let mut requests = self.0.clone().ready().await.map_err(io::Error::other)?;
        let (response, send) = requests.send_request(request, false).map_err(io::Error::other)?;
        Ok(Stream::opened(send, response))
    }
}
