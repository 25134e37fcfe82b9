//! What the connectors and the allow-list that a launch or a build names come to.

use hearth_protocol::api::ManagedConnector::{
    self, AllIngress, HttpIngress, InternetEgress, NoIngress,
};
use hearth_protocol::api::{Details, SetEgress};
use hearth_protocol::host::Job;
use hearth_protocol::{AllowList, Egress};
use ipnet::Ipv4Net;

use super::microvms::OnMicrovm;
use super::{Plane, connectors};
use crate::Caller;
use crate::error::{Result, invalid};
use crate::store::Configuration;

/// An empty list means the default, as on AWS.
pub(super) fn ingress(asked: Option<Vec<String>>) -> Result<Vec<ManagedConnector>> {
    let read = |arn: &String| {
        let connector = managed(arn)?.filter(|&it| it != InternetEgress);
        connector.ok_or_else(|| invalid(format!("{arn} is not an ingress network connector")))
    };
    let asked = asked.iter().flatten().map(read).collect::<Result<Vec<_>>>()?;
    Ok(if asked.is_empty() { vec![HttpIngress] } else { asked })
}

pub(super) fn reaches_the_app(ingress: &[ManagedConnector]) -> bool {
    ingress.iter().any(|it| matches!(it, HttpIngress | AllIngress)) && !ingress.contains(&NoIngress)
}

/// The first of `lists` that is not empty counts. Returns the connector's ARN and its policy.
pub(super) async fn egress(
    plane: &Plane,
    caller: &Caller,
    lists: &[&Option<Vec<String>>],
    only: Option<AllowList>,
) -> Result<(String, Egress)> {
    let arn = match lists.iter().copied().flatten().find(|list| !list.is_empty()).map(Vec::as_slice)
    {
        None => InternetEgress.arn(&caller.region),
        Some([arn]) => arn.clone(),
        Some(_) => return Err(invalid("Only one egress network connector can be provided")),
    };
    match managed(&arn)? {
        Some(InternetEgress) => return Ok((arn, checked(Egress { only, ..Egress::INTERNET })?)),
        Some(_) => return Err(invalid(format!("{arn} is not an egress network connector"))),
        None => {}
    }
    let (connector, index) = connectors::find(plane, caller, &arn).await?;
    let Configuration::VpcEgressConfiguration { subnet_ids, .. } =
        &connector.versions[index].configuration;
    let granted = subnet_ids.iter().filter(|id| plane.config.grants_subnet(caller.account, id));
    let mapped = granted.filter_map(|id| plane.config.subnets.get(id)).flatten();
    let (everywhere, ranges): (Vec<Ipv4Net>, _) = mapped.partition(|range| range.prefix_len() == 0);
    Ok((arn, checked(Egress { internet: !everywhere.is_empty(), ranges, only, ..Egress::NONE })?))
}

/// Hearth's own. Answers when the list is in force.
pub(crate) async fn set_egress(
    plane: Plane,
    caller: Caller,
    input: OnMicrovm<SetEgress>,
) -> Result<Details> {
    let ranges = input.find(&plane, &caller).await?.settings.opened;
    let egress =
        checked(Egress { ranges, only: input.rest.allowed_egress.clone(), ..Egress::NONE })?;
    input.work(&plane, &caller, Job::Restrict(egress.only)).await
}

fn checked(egress: Egress) -> Result<Egress> {
    egress.listed_in_vain().map_or(Ok(egress), |range| {
        Err(invalid(format!(
            "{range} is private. Only the operator can open it, as a network connector's subnet."
        )))
    })
}

/// `None` for the ARN of an account's own connector.
fn managed(arn: &str) -> Result<Option<ManagedConnector>> {
    match arn.splitn(7, ':').collect::<Vec<_>>()[..] {
        ["arn", _, "lambda", _, "aws", "network-connector", name] => {
            let connector =
                name.strip_prefix(ManagedConnector::PREFIX).and_then(|name| name.parse().ok());
            connector.map(Some).ok_or_else(|| {
                invalid(format!("Unrecognized managed network connector ARN: {arn}"))
            })
        }
        ["arn", _, "lambda", _, _, "network-connector", _] => Ok(None),
        _ => Err(invalid(format!("Malformed network connector ARN: {arn}"))),
    }
}
