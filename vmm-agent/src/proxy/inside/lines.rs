//! Streams of JSON lines from a guest, which go on across its snapshots.

use std::convert::Infallible;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures::stream::{self, StreamExt};
use hearth_protocol::guest::{Call, Stream, json_line};
use hearth_protocol::inside::{Fault, FaultCode};
use http::header::CONTENT_TYPE;
use serde::{Deserialize, Serialize};

use crate::guest::CallError;
use crate::lifecycle::Visit;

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
    pub(super) fn after(self, first: &impl Serialize) -> Response {
        let rest = stream::unfold(Some(self), async |lines| {
            let mut lines = lines?;
            Some(match lines.next().await {
                Ok((line, is_last)) => (line, (!is_last).then_some(lines)),
                Err(fault) => (json_line(&Failure { fault }), None),
            })
        });
        let body = Body::from_stream(
            stream::iter([json_line(first)]).chain(rest).map(Ok::<_, Infallible>),
        );
        ([(CONTENT_TYPE, "application/x-ndjson")], body).into_response()
    }

    /// Also returns whether it is the last.
    async fn next(&mut self) -> Result<(Vec<u8>, bool), Fault> {
        loop {
            if let Ok(Some(line)) = self.stream.next_line().await {
                let garbled = |_| FaultCode::Failed.because("The guest's output makes no sense.");
                let Mark { r#type, next } = serde_json::from_slice(&line).map_err(garbled)?;
                let is_last = matches!(r#type, "exit" | "error");
                next.inspect(|&next| self.call.advance(next));
                self.visit.pass.exchange.touch();
                return Ok((line, is_last));
            }
            self.stream = loop {
                self.visit.rejoin().await?;
                match self.visit.pass.channel.begin(&self.call).await {
                    Err(CallError::Cut(_)) => {}
                    begun => break begun?.1,
                }
            };
            if let Some(gap) = C::gap() {
                return Ok((gap, false));
            }
        }
    }
}
