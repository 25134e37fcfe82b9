//! Logins to registries. A password goes to the account's builds, and never back to a caller.

use hearth_protocol::api::{Empty, Login, LoginSummary, registry_name};
use serde::Deserialize;

use super::Plane;
use crate::Caller;
use crate::error::{Result, invalid, not_found};

const MOST_LOGINS: usize = 100;
/// Google's registries take a whole key file as the password.
const MOST_PASSWORD_BYTES: usize = 16 << 10;

#[derive(Deserialize)]
pub(crate) struct OnRegistry<T = ()> {
    registry: String,
    #[serde(flatten)]
    rest: T,
}

pub(crate) async fn put(
    plane: Plane,
    caller: Caller,
    input: OnRegistry<Login>,
) -> Result<LoginSummary> {
    let (registry, login) = (registry_name(&input.registry), input.rest);
    // The model's own check would quote it.
    if !(1..=MOST_PASSWORD_BYTES).contains(&login.password.expose().len()) {
        return Err(invalid("The password must have between 1 byte and 16 KiB."));
    }
    let known = plane.store.logins(caller.account).await?;
    if known.len() >= MOST_LOGINS && !known.contains_key(&registry) {
        return Err(invalid(format!("An account may have {MOST_LOGINS} logins at most.")));
    }
    plane.store.put_login(caller.account, &registry, &login).await?;
    Ok(LoginSummary { registry, username: login.username })
}

pub(crate) async fn list(plane: Plane, caller: Caller, _: Empty) -> Result<Vec<LoginSummary>> {
    let logins = plane.store.logins(caller.account).await?.into_iter();
    Ok(logins
        .map(|(registry, login)| LoginSummary { registry, username: login.username })
        .collect())
}

pub(crate) async fn delete(plane: Plane, caller: Caller, input: OnRegistry) -> Result<Empty> {
    let registry = registry_name(&input.registry);
    match plane.store.delete_login(caller.account, &registry).await? {
        true => Ok(Empty {}),
        false => Err(not_found(format!("The account has no login to {registry}."))),
    }
}
