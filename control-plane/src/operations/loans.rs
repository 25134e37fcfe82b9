//! Credentials that a client lends to its account's microVMs that have a certain execution role.
//!
//! They may be a developer's own, so they are held in memory alone, and for an hour at most.
//! In a cluster, each control plane tells the others.

use std::collections::HashMap;
use std::time::Duration;

use hearth_protocol::api::Empty;
use hearth_protocol::host::{Role, RoleCredentials};
use hearth_protocol::{AccountId, Timestamp};
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use super::Plane;
use crate::error::{Result, invalid};
use crate::{Caller, ControlPlane};

const LONGEST: Duration = Duration::from_secs(3600);
const MOST_PER_ACCOUNT: usize = 100;
const MOST_BYTES: usize = 16 << 10;
const RETRY: Duration = Duration::from_secs(1);

type ByRole = HashMap<(AccountId, String), RoleCredentials>;

#[derive(Default)]
pub(crate) struct Loans(Mutex<ByRole>);

/// A loan, or its end.
#[derive(Serialize, Deserialize)]
struct News((AccountId, String), Option<RoleCredentials>);

impl ControlPlane {
    pub(crate) async fn follow_loans(self: std::sync::Arc<Self>) {
        let hear =
            |news: &str| serde_json::from_str(news).into_iter().for_each(|it| self.loans.note(it));
        while let Err(error) = self.store.listen(hear).await {
            tracing::debug!("listening for loans: {error:#}");
            tokio::time::sleep(RETRY).await;
        }
    }

    async fn spread(&self, news: News) -> Result<Empty> {
        self.store.broadcast(&serde_json::to_string(&news).map_err(anyhow::Error::from)?).await?;
        self.loans.note(news);
        Ok(Empty {})
    }
}

impl Loans {
    fn note(&self, News(key, lent): News) {
        match lent {
            Some(lent) => self.current().insert(key, lent),
            None => self.current().remove(&key),
        };
    }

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
    let others = plane.loans.current().keys().filter(|it| it.0 == key.0 && **it != key).count();
    if others >= MOST_PER_ACCOUNT {
        return Err(invalid(format!("An account may have {MOST_PER_ACCOUNT} loans at most.")));
    }
    lent.expires_at = lent.expires_at.min(Timestamp::now() + LONGEST);
    plane.spread(News(key, Some(lent))).await
}

pub(crate) async fn delete(plane: Plane, caller: Caller, input: OnRole) -> Result<Empty> {
    plane.spread(News((caller.account, input.role_arn), None)).await
}
