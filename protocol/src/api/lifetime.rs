//! How long a microVM lasts, and the changes that can be made to that.
//!
//! It runs in *terms*. The first begins at its launch. If it outlasts that one's deadline,
//! suspended or stopped, its next wake begins another.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantNames};

use super::IdlePolicy;
use crate::Timestamp;

/// Also the longest, on AWS.
pub const DEFAULT_DURATION_SECONDS: u32 = 8 * 3600;

/// What happens at the deadline, and also when the suspended duration runs out.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    Display,
    EnumString,
    VariantNames,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum AtDeadline {
    #[default]
    Terminate,
    Suspend,
    Stop,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lifetime {
    pub idle_policy: Option<IdlePolicy>,
    /// The guest's use of this share of one CPU, or more, counts as activity.
    pub busy_cpu_percent: Option<u32>,
    pub at_deadline: AtDeadline,
    /// Of a term that nobody prolongs.
    pub duration_seconds: u32,
    /// The operator's cap on a term.
    pub longest_seconds: Option<u32>,
    pub term_began_at: Timestamp,
    pub deadline: Timestamp,
}

/// Moves the deadline to this long from now, unless it is later already.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct KeepAlive {
    /// Without it, the microVM's maximum duration.
    pub seconds: Option<u32>,
}

/// What is left out stays as it is.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UpdateLifetime {
    pub idle_policy: Option<IdlePolicy>,
    /// Zero turns the rule off.
    pub busy_cpu_percent: Option<u32>,
    pub at_deadline: Option<AtDeadline>,
    /// Also puts the deadline this long from now, which may be earlier than it was.
    pub maximum_duration_in_seconds: Option<u32>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Amendment {
    KeepAlive(KeepAlive),
    Update(UpdateLifetime),
}

impl Lifetime {
    pub fn wakes_on_request(&self) -> bool {
        self.idle_policy.is_some_and(|policy| policy.auto_resume_enabled)
    }

    #[must_use]
    pub fn in_new_term(self, now: Timestamp) -> Self {
        let new = Self { term_began_at: now, ..self };
        Self { deadline: new.capped(now, self.duration_seconds), ..new }
    }

    /// As it is after a wake.
    #[must_use]
    pub fn woken(self, now: Timestamp) -> Self {
        let has_lapsed = now >= self.deadline && self.at_deadline != AtDeadline::Terminate;
        if has_lapsed { self.in_new_term(now) } else { self }
    }

    #[must_use]
    pub fn amended(self, amendment: Amendment, now: Timestamp) -> Self {
        let mut new = self.woken(now);
        match amendment {
            Amendment::KeepAlive(KeepAlive { seconds }) => {
                let wanted = new.capped(now, seconds.unwrap_or(new.duration_seconds));
                new.deadline = new.deadline.max(wanted);
            }
            Amendment::Update(update) => {
                new.idle_policy = update.idle_policy.or(new.idle_policy);
                new.busy_cpu_percent =
                    update.busy_cpu_percent.or(new.busy_cpu_percent).filter(|&it| it > 0);
                new.at_deadline = update.at_deadline.unwrap_or(new.at_deadline);
                if let Some(seconds) = update.maximum_duration_in_seconds {
                    (new.duration_seconds, new.deadline) = (seconds, new.capped(now, seconds));
                }
            }
        }
        new
    }

    fn capped(&self, now: Timestamp, seconds: u32) -> Timestamp {
        let after = |start, seconds: u32| start + Duration::from_secs(seconds.into());
        let wanted: Timestamp = after(now, seconds);
        self.longest_seconds.map_or(wanted, |most| wanted.min(after(self.term_began_at, most)))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn no_amendment_passes_the_cap_or_ends_a_microvm_on_the_spot(
            steps in prop::collection::vec((0..40_i64, 0..3, prop::option::of(1..200_u32)), 0..30),
        ) {
            let mut now = Timestamp::from_millis(0);
            let mut life = Lifetime {
                idle_policy: None,
                busy_cpu_percent: None,
                at_deadline: AtDeadline::Suspend,
                duration_seconds: 30,
                longest_seconds: Some(100),
                term_began_at: now,
                deadline: now,
            }
            .in_new_term(now);
            for (pause, kind, seconds) in steps {
                now = Timestamp::from_millis(now.millis() + pause * 1000);
                if now >= life.deadline && life.at_deadline == AtDeadline::Terminate {
                    break;
                }
                let update = UpdateLifetime { maximum_duration_in_seconds: seconds, ..Default::default() };
                let amendment = match kind {
                    0 => Amendment::KeepAlive(KeepAlive { seconds }),
                    1 => Amendment::Update(update),
                    _ => Amendment::Update(UpdateLifetime { at_deadline: Some(AtDeadline::Terminate), ..update }),
                };
                let before = life;
                life = before.amended(amendment, now);
                prop_assert!(now < life.deadline);
                prop_assert!(life.deadline <= life.term_began_at + Duration::from_secs(100));
                prop_assert!(kind > 0 || life.deadline >= before.deadline);
                prop_assert_eq!(life.term_began_at != before.term_began_at, now >= before.deadline);
            }
        }
    }
}
