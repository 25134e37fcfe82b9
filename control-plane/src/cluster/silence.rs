//! Decides when a host is lost. It does no I/O, and compares no two machines' clocks.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use hearth_protocol::HostId;

/// Since when each host's count of beats has stood still. It counts only time in which the
/// database could be read, so it is dropped when a round fails.
#[derive(Default)]
pub(super) struct Silences(HashMap<HostId, (i64, Instant)>);

impl Silences {
    /// Takes the count of each host that is up. If most have fallen silent together, the fault is
    /// more likely ours, and none is given up.
    pub(super) fn lost(
        &mut self,
        beats: &[(HostId, i64)],
        now: Instant,
        limit: Duration,
    ) -> Vec<HostId> {
        let since = |&(host, count): &(HostId, i64)| {
            let same = self.0.get(&host).filter(|it| it.0 == count);
            (host, same.copied().unwrap_or((count, now)))
        };
        self.0 = beats.iter().map(since).collect();
        let silent_for =
            |time| self.0.iter().filter(move |(_, it)| now - it.1 >= time).map(|it| *it.0);
        if silent_for(limit / 2).count() * 2 <= beats.len() {
            return silent_for(limit).collect();
        }
        // When they come back, the last must have as long to do so as the first.
        for (_, since) in self.0.values_mut() {
            *since = (*since).max(now - limit / 2);
        }
        Vec::new()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each host has a letter for each second, which is `x` if it beats then. Returns who is lost first, and when.
    fn first_loss(hosts: &[&str]) -> Option<(usize, usize)> {
        let ids = Vec::from_iter(hosts.iter().map(|_| HostId::random()));
        let (mut silences, start) = (Silences::default(), Instant::now() + Duration::from_secs(60));
        (0..hosts[0].len()).find_map(|second| {
            let count = |life: &&str| life[..=second].matches('x').count() as i64;
            let beats = Vec::from_iter(ids.iter().copied().zip(hosts.iter().map(count)));
            let now = start + Duration::from_secs(second as u64);
            let lost = silences.lost(&beats, now, Duration::from_secs(4));
            lost.first().map(|lost| (ids.iter().position(|it| it == lost).unwrap(), second))
        })
    }

    #[test]
    fn a_host_is_lost_after_the_limit_unless_most_are_silent() {
        assert_eq!(first_loss(&["xxxxxxxx", "xx......"]), Some((1, 5)));
        assert_eq!(first_loss(&["xxxxxxxx", "x...x..."]), None);
        assert_eq!(first_loss(&["x......."]), None);
        assert_eq!(first_loss(&["xx......", "x.......", "xxxxxxxx"]), None);
        assert_eq!(first_loss(&["x.......xxx", "x........xx"]), None);
        assert_eq!(first_loss(&["x.......xxx", "x.........."]), Some((1, 9)));
    }
}
