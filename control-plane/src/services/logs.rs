//! The reading half of CloudWatch Logs.

use std::collections::HashMap;

use axum::response::{IntoResponse, Response};
use hearth_protocol::Sealed;
use hearth_protocol::api::ErrorKind;
use http::header::CONTENT_TYPE;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::log_filter::Filter;
use super::{log_groups, not_served};
use crate::error::{Error, Result, not_found};
use crate::store::{LogEvent, LogRange, LogStream};
use crate::{Caller, Plane};

const MOST_EVENTS: usize = 10_000;
const MOST_PAGE_BYTES: usize = 1 << 20;
const MOST_NAMES: usize = 50;

/// The members of all four operations.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Input {
    #[serde(default, alias = "logGroupIdentifier")]
    log_group_name: String,
    #[serde(default)]
    log_group_name_prefix: String,
    #[serde(default)]
    log_stream_name: String,
    #[serde(default)]
    log_stream_name_prefix: String,
    #[serde(default)]
    log_stream_names: Vec<String>,
    order_by: Option<String>,
    #[serde(default)]
    descending: bool,
    #[serde(default)]
    start_from_head: bool,
    #[serde(default)]
    filter_pattern: String,
    start_time: Option<i64>,
    end_time: Option<i64>,
    limit: Option<usize>,
    next_token: Option<String>,
}

#[derive(Serialize, Deserialize)]
enum Token {
    Skip(usize),
    /// Positions in one stream.
    From(i64),
    Before(i64),
    /// The time, stream and position of the last event that a search looked at.
    After(i64, String, i64),
}

impl Sealed for Token {
    const PURPOSE: &str = "log page";
}

struct Reading<'a> {
    plane: &'a Plane,
    caller: &'a Caller,
    input: Input,
    token: Option<Token>,
}

pub(super) async fn answer(
    plane: &Plane,
    caller: &Caller,
    operation: &str,
    body: &[u8],
) -> Result<Response> {
    let reading = || {
        let input: Input = serde_json::from_slice(body).map_err(|error| bad(error.to_string()))?;
        let token = input.next_token.as_ref().map(|token| plane.seal_key.open(token)).transpose();
        Result::<_>::Ok(Reading { plane, caller, token: token.map_err(|_| bad_token())?, input })
    };
    let group = || serde_json::from_slice(body).map_err(|error| bad(error.to_string()));
    let output = match operation {
        "PutRetentionPolicy" => log_groups::retain(plane, caller, group()?).await?,
        "DeleteLogGroup" => log_groups::delete(plane, caller, group()?).await?,
        "DescribeLogGroups" => reading()?.groups().await?,
        "DescribeLogStreams" => reading()?.streams().await?,
        "GetLogEvents" => reading()?.events().await?,
        "FilterLogEvents" => reading()?.search().await?,
        _ => return Err(not_served("logs", operation)),
    };
    Ok(([(CONTENT_TYPE, "application/x-amz-json-1.1")], output.to_string()).into_response())
}

impl Reading<'_> {
    async fn groups(&self) -> Result<Value> {
        let mut groups = self.plane.store.log_groups(self.caller.account).await?;
        groups.retain(|(name, _)| name.starts_with(&self.input.log_group_name_prefix));
        let groups = groups
            .into_iter()
            .map(|(name, at)| json!({ "logGroupName": name, "creationTime": at.millis() }));
        self.page("logGroups", groups)
    }

    async fn streams(&self) -> Result<Value> {
        let mut streams = self.chosen_streams().await?;
        if self.input.order_by.as_deref() == Some("LastEventTime") {
            streams.sort_by_key(|stream| stream.last_at);
        }
        if self.input.descending {
            streams.reverse();
        }
        let streams = streams.into_iter().map(|LogStream { name, first_at, last_at, .. }| {
            let (first, last) = (first_at.millis(), last_at.millis());
            json!({
                "logStreamName": name, "creationTime": first, "firstEventTimestamp": first,
                "lastEventTimestamp": last, "lastIngestionTime": last,
            })
        });
        self.page("logStreams", streams)
    }

    /// At either end of the stream, the token for that direction is the one that was given.
    async fn events(&self) -> Result<Value> {
        let Input { log_group_name: group, log_stream_name: name, .. } = &self.input;
        let stream = self.plane.store.log_stream(self.caller.account, group, name).await?;
        let stream = stream.ok_or_else(|| not_found("The specified log stream does not exist."))?;
        let (edge, is_forward) = match self.token {
            Some(Token::From(position)) => (position, true),
            Some(Token::Before(position)) => (position, false),
            None if self.input.start_from_head => (0, true),
            None => (stream.next, false),
            Some(_) => return Err(bad_token()),
        };
        let range = LogRange {
            positions: if is_forward { edge..i64::MAX } else { 0..edge },
            times: self.input.start_time.unwrap_or(0)..self.input.end_time.unwrap_or(i64::MAX),
            source: None,
            newest_first: !is_forward,
            limit: self.limit(MOST_EVENTS)?,
        };
        let mut events = within_a_page(self.plane.store.log_events(&stream.id, range).await?);
        events.sort_by_key(|event| event.position);
        let seal = |token| self.plane.seal_key.seal(&token);
        Ok(json!({
            "nextBackwardToken": seal(Token::Before(events.first().map_or(edge, |it| it.position))),
            "nextForwardToken": seal(Token::From(events.last().map_or(edge, |it| it.position + 1))),
            "events": events.iter().map(describe).collect::<Vec<_>>(),
        }))
    }

    async fn search(&self) -> Result<Value> {
        let unknown = "Hearth's filter patterns have terms, \"phrases\", ?optional terms and -excluded ones, or one %regular expression%.";
        let filter = Filter::parse(&self.input.filter_pattern).ok_or_else(|| bad(unknown))?;
        let after = match &self.token {
            Some(Token::After(at, stream, position)) => (*at, stream.clone(), *position),
            None => (self.input.start_time.unwrap_or(0), String::new(), 0),
            Some(_) => return Err(bad_token()),
        };
        let (streams, limit) = (self.chosen_streams().await?, self.limit(MOST_EVENTS)?);
        let (account, group, until) =
            (self.caller.account, &self.input.log_group_name, self.input.end_time);
        let seen =
            self.plane.store.log_events_of_group(account, group, after, until, limit).await?;
        let (seen_count, events) = (seen.len(), within_a_page(seen));
        let last = events.last().filter(|_| seen_count == limit || events.len() < seen_count);

        let names: HashMap<_, _> =
            streams.iter().map(|stream| (&stream.id, &stream.name)).collect();
        let found =
            events.iter().filter(|event| filter.matches(&event.message)).filter_map(|event| {
                let mut found = describe(event);
                found["logStreamName"] = names.get(&event.stream)?.as_str().into();
                found["eventId"] = format!("{}-{}", event.stream, event.position).into();
                Some(found)
            });
        let next = last.map(|it| {
            self.plane.seal_key.seal(&Token::After(it.at.millis(), it.stream.clone(), it.position))
        });
        Ok(
            json!({ "events": found.collect::<Vec<_>>(), "searchedLogStreams": [], "nextToken": next }),
        )
    }

    /// In the order of their names.
    async fn chosen_streams(&self) -> Result<Vec<LogStream>> {
        let Input {
            log_group_name: group,
            log_stream_name_prefix: prefix,
            log_stream_names: names,
            ..
        } = &self.input;
        let mut streams = self.plane.store.log_streams(self.caller.account, group).await?;
        if streams.is_empty() {
            return Err(not_found("The specified log group does not exist."));
        }
        streams.retain(|stream| {
            stream.name.starts_with(prefix) && (names.is_empty() || names.contains(&stream.name))
        });
        Ok(streams)
    }

    fn page(&self, member: &str, all: impl ExactSizeIterator<Item = Value>) -> Result<Value> {
        let skip = match self.token {
            Some(Token::Skip(count)) => count,
            None => 0,
            Some(_) => return Err(bad_token()),
        };
        let end = skip + self.limit(MOST_NAMES)?;
        let next = (end < all.len()).then(|| self.plane.seal_key.seal(&Token::Skip(end)));
        Ok(json!({ member: all.take(end).skip(skip).collect::<Vec<_>>(), "nextToken": next }))
    }

    fn limit(&self, most: usize) -> Result<usize> {
        let limit =
            Some(self.input.limit.unwrap_or(most)).filter(|limit| (1..=most).contains(limit));
        limit.ok_or_else(|| bad(format!("limit must be from 1 to {most}.")))
    }
}

/// Always keeps the first.
fn within_a_page(events: Vec<LogEvent>) -> Vec<LogEvent> {
    let mut bytes = 0;
    let fits = |event: &LogEvent| {
        bytes += event.message.len();
        bytes - event.message.len() < MOST_PAGE_BYTES
    };
    events.into_iter().take_while(fits).collect()
}

fn describe(event: &LogEvent) -> Value {
    json!({ "timestamp": event.at.millis(), "ingestionTime": event.at.millis(), "message": event.message })
}

fn bad(message: impl Into<String>) -> Error {
    ErrorKind::InvalidParameter.because(message).into()
}

fn bad_token() -> Error {
    bad("The specified nextToken is invalid.")
}
