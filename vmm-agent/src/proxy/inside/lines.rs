//! Streams of JSON lines from a guest, which go on across its snapshots.

use std::convert::Infallible;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures::stream::{self, StreamExt};
use hearth_protocol::Timestamp;
use hearth_protocol::guest::{Call, Stream, json_line};
use hearth_protocol::inside::{Fault, FaultCode};
use http::header::CONTENT_TYPE;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::guest::CallError;
use crate::lifecycle::Visit;

const QUEUED_LINES: usize = 2;

/// A call that can be made again, to get the rest of its lines.
pub(super) trait Resumable: Call + Send + Sync + 'static {
    /// Takes note of a line's `next`.
    fn advance(&mut self, next: u64);

    /// What the client is told when the call has been made again.
    fn gap() -> Option<Vec<u8>>;
}

/// All that the host reads of a line.
#[derive(Deserialize)]
struct Mark<'a> {
    r#type: &'a str,
    next: Option<u64>,
}

/// The last line, if the stream ends badly. Each kind of event has it.
#[derive(Serialize)]
#[serde(tag = "type", rename = "error")]
struct Failure {
    #[serde(flatten)]
    fault: Fault,
}

pub(super) struct Lines<C> {
    pub(super) visit: Visit,
    pub(super) call: C,
    pub(super) stream: Stream,
}

impl<C: Resumable<Reply: Send>> Lines<C> {
    /// When the token expires the stream is cut, and a client with a new one can go on from there.
    pub(super) fn after(mut self, first: &impl Serialize, expires_at: Timestamp) -> Response {
        let (client, mut lines) = mpsc::channel(QUEUED_LINES);
        let carrier =
            AbortOnDropHandle::new(tokio::spawn(timeout(expires_at.remaining(), async move {
                // Likewise when the microVM has moved to another host.
                if let Err(fault) = self.carry(&client).await
                    && !self.visit.has_left()
                {
                    let _ = client.send(json_line(&Failure { fault })).await;
                }
            })));
        let rest = stream::poll_fn(move |cx| {
            let _until_the_client_leaves = &carrier;
            lines.poll_recv(cx)
        });
        let all = stream::iter([json_line(first)]).chain(rest).map(Ok::<_, Infallible>);
        ([(CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(all)).into_response()
    }

    async fn carry(&mut self, client: &mpsc::Sender<Vec<u8>>) -> Result<(), Fault> {
        let mut gap = None;
        loop {
            // However slow the client, the guest must soon see that it still has a reader.
            let room = tokio::select! {
                biased;
                Ok(room) = client.reserve() => Some(room),
                () = self.visit.outdated() => None,
            };
            let line = match (&room, gap.take()) {
                (Some(_), None) => self.stream.next_line().await.ok().flatten(),
                (_, gap) => gap,
            };
            let Some((room, line)) = room.zip(line) else {
                self.call_again().await?;
                gap = C::gap();
                continue;
            };
            let garbled = |_| FaultCode::Failed.because("The guest's output makes no sense.");
            let Mark { r#type, next } = serde_json::from_slice(&line).map_err(garbled)?;
            let is_last = matches!(r#type, "exit" | "error");
            next.inspect(|&next| self.call.advance(next));
            self.visit.pass.exchange.touch();
            room.send(line);
            if is_last {
                return Ok(());
            }
        }
    }

    async fn call_again(&mut self) -> Result<(), Fault> {
        self.stream = loop {
            self.visit.rejoin().await?;
            match self.visit.pass.channel.begin(&self.call).await {
                Err(CallError::Cut(_)) => {}
                begun => break begun?.1,
            }
        };
        Ok(())
    }
}
