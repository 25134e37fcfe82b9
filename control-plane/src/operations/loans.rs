//! Credentials that a client lends to its account's microVMs that have a certain execution role.
//!
//! They may be a developer's own, so they are held in memory alone, and for an hour at most.

use std::collections::HashMap;
use std::time::Duration;

use hearth_protocol::api::Empty;
use hearth_protocol::host::{Role, RoleCredentials};
use hearth_protocol::{AccountId, Timestamp};
use parking_lot::{Mutex, MutexGuard};
use serde::Deserialize;

use super::Plane;
use crate::Caller;
use crate::error::{Result, invalid};

const LONGEST: Duration = Duration::from_secs(3600);
const MOST_PER_ACCOUNT: usize = 100;
const MOST_BYTES: usize = 16 << 10;

type ByRole = HashMap<(AccountId, String), RoleCredentials>;

#[derive(Default)]
pub(crate) struct Loans(Mutex<ByRole>);

impl Loans {
    pub(crate) fn of(&self, role: &Role) -> Option<RoleCredentials> {
        self.current().get(&(role.account, role.arn.clone())).cloned()
    }

    fn current(&self) -> MutexGuard<'_, ByRole> {
        let mut loans = self.0.lock();
        loans.retain(|_, it| Timestamp::now() < it.expires_at);
        loans
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct OnRole<T = ()> {
    role_arn: String,
    #[serde(flatten)]
    rest: T,
}

pub(crate) async fn put(
    plane: Plane,
    caller: Caller,
    input: OnRole<RoleCredentials>,
) -> Result<Empty> {
    let (key, mut lent) = ((caller.account, input.role_arn), input.rest);
    if lent.key_id.len() + lent.secret.expose().len() + lent.session_token.expose().len()
        > MOST_BYTES
    {
        return Err(invalid("Credentials may have 16 KiB at most."));
    }
    let mut loans = plane.loans.current();
    if loans.keys().filter(|other| other.0 == key.0 && **other != key).count() >= MOST_PER_ACCOUNT {
        return Err(invalid(format!("An account may have {MOST_PER_ACCOUNT} loans at most.")));
    }
    lent.expires_at = lent.expires_at.min(Timestamp::now() + LONGEST);
    loans.insert(key, lent);
    Ok(Empty {})
}

pub(crate) async fn delete(plane: Plane, caller: Caller, input: OnRole) -> Result<Empty> {
    plane.loans.current().remove(&(caller.account, input.role_arn));
    Ok(Empty {})
}
