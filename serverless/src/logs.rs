//! `logs`: all that a sandbox's builds and microVMs have printed.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hearth_client::{Client, GroupEvent, if_present};
use hearth_protocol::Timestamp;

use crate::Deployed;

/// Hosts report in batches, so an event may be stored after a later one.
const OVERLAP: Duration = Duration::from_secs(2);

/// Reads `30m`, `2h`, `1d`, or a date and time in UTC.
pub fn start_time(text: &str) -> Result<Timestamp> {
    let completed = |ending| humantime::parse_rfc3339_weak(&format!("{text}{ending}")).ok();
    let date = ["", ":00", "T00:00:00"].into_iter().find_map(completed).map(Timestamp::from);
    let ago = || humantime::parse_duration(text).ok().map(|ago| Timestamp::now() - ago);
    date.or_else(ago).context("it must be like 30m, 2h, 1d, 2027-01-31 or 2027-01-31T12:00")
}

/// A place in a sandbox's log groups.
pub struct GroupReader<'a> {
    client: &'a Client,
    groups: Vec<String>,
    filter: String,
    start: Timestamp,
    /// The IDs of those events from `start` on that have been read.
    seen: HashMap<String, Timestamp>,
}

impl<'a> GroupReader<'a> {
    pub fn new(
        client: &'a Client,
        sandbox: &Deployed,
        start: Timestamp,
        filter: String,
    ) -> Result<Self> {
        ensure!(sandbox.log_group.is_some(), "its logs are off, by observability.logs.enabled");
        Ok(Self { client, groups: sandbox.log_groups(), filter, start, seen: HashMap::new() })
    }

    /// The messages that have come since the last call, oldest first.
    pub async fn read(&mut self) -> Result<Vec<String>> {
        let mut events = Vec::new();
        for group in &self.groups {
            events.extend(
                if_present(self.client.search_logs(group, self.start, &self.filter).await)?
                    .unwrap_or_default(),
            );
        }
        events.retain(|event| self.seen.insert(event.event_id.clone(), event.at()).is_none());
        events.sort_by_key(GroupEvent::at);
        self.start = events.last().map_or(self.start, |last| self.start.max(last.at() - OVERLAP));
        self.seen.retain(|_, at| *at >= self.start);
        Ok(events.into_iter().map(|event| event.message).collect())
    }
}
