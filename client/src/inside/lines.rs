//! An answer that is a stream of JSON lines.

use std::io;

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use hearth_protocol::guest::MAX_MESSAGE;
use reqwest::Response;
use serde::de::DeserializeOwned;
use tokio_util::codec::{FramedRead, LinesCodec};
use tokio_util::io::StreamReader;

use crate::Result;

type Reader = StreamReader<BoxStream<'static, io::Result<Bytes>>, Bytes>;

pub(super) fn reader(response: Response) -> Reader {
    StreamReader::new(response.bytes_stream().map_err(io::Error::other).boxed())
}

pub(super) struct Lines(FramedRead<Reader, LinesCodec>);

impl Lines {
    pub(super) fn new(response: Response) -> Self {
        Self(FramedRead::new(
            reader(response),
            LinesCodec::new_with_max_length(MAX_MESSAGE as usize),
        ))
    }

    /// `None` if the connection was cut. A stream that ends by itself says so in its last line.
    pub(super) async fn next<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        let line = self.0.next().await.and_then(Result::ok);
        Ok(line.map(|line| serde_json::from_str(&line)).transpose().map_err(io::Error::from)?)
    }
}
