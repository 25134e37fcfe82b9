//! Network connectors: named egress policies. There is nothing to set up, so each is active at once.

use hearth_protocol::Timestamp;
use hearth_protocol::api::{ErrorKind, Tags, connector_arn};
use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::paging::Paging;
use super::{Plane, or_earlier};
use crate::Caller;
use crate::error::{Error, Result, not_found};
use crate::store::{Configuration, ConnectorRecord, ConnectorVersion, Earlier};

const ACTIVE: &str = "ACTIVE";

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Input {
    /// Whichever of these two the operation takes.
    #[serde(default, alias = "Name")]
    identifier: String,
    configuration: Option<Configuration>,
    operator_role: Option<String>,
    tags: Option<Tags>,
    state: Option<String>,
    #[serde(flatten)]
    paging: Paging,
}

impl Input {
    fn lists_active(&self) -> bool {
        self.state.as_ref().is_none_or(|state| state == ACTIVE)
    }
}

pub(crate) async fn create(plane: Plane, caller: Caller, input: Input) -> Result<Value> {
    let token = caller.client_token.as_ref();
    let version =
        new_version(input.configuration, input.operator_role.filter(|_| token.is_some()))?;
    let name = input.identifier.split(':').nth(6).unwrap_or(&input.identifier).to_owned();
    let taken = ErrorKind::ResourceConflict
        .because(format!("A network connector named {name} already exists."));
    let connector = ConnectorRecord {
        id: format!("nc-{}", Uuid::new_v4()),
        name,
        versions: vec![version],
        tags: input.tags.unwrap_or_default(),
    };
    let made = plane
        .store
        .insert_connector(caller.account, &connector, token)
        .await?
        .then_some(connector)
        .ok_or(taken.into());
    let connector = or_earlier(made, plane.store.earlier_connector(caller.account, token)).await?;
    Ok(describe(&caller, &connector, 0, json!({ "State": "PENDING" })))
}

pub(crate) async fn get(plane: Plane, caller: Caller, input: Input) -> Result<Value> {
    let (connector, index) = find(&plane, &caller, &input.identifier).await?;
    let mut description = describe(&caller, &connector, index, latest(&caller, &connector));
    description["StateReason"] = if index == 0 { "Initial creation" } else { "Updated" }.into();
    Ok(description)
}

pub(crate) async fn update(plane: Plane, caller: Caller, input: Input) -> Result<Value> {
    let (mut connector, _) = find(&plane, &caller, &input.identifier).await?;
    let old = connector.versions[connector.versions.len() - 1].clone();
    let new = new_version(
        input.configuration.or_else(|| Some(old.configuration.clone())),
        input.operator_role.or_else(|| Some(old.operator_role.clone())),
    )?;
    let mut outcome = json!({ "LastUpdateStatus": "Successful" });
    if let Some(asked) = &caller.client_token {
        let mut tokens =
            connector.versions.iter().map(|version| version.client_token.as_ref()).enumerate();
        if let Some((index, earlier)) =
            tokens.find(|(_, it)| it.is_some_and(|it| it.token == asked.token))
        {
            let was_same_request = earlier.is_some_and(|it| it.request_hash == asked.request_hash);
            return Ok(describe(
                &caller,
                &connector,
                Earlier { record: index, was_same_request }.repeated()?,
                outcome,
            ));
        }
    }
    if (&new.configuration, &new.operator_role) == (&old.configuration, &old.operator_role) {
        outcome["LastUpdateStatusReason"] = "No configuration changes detected".into();
    } else {
        connector
            .versions
            .push(ConnectorVersion { client_token: caller.client_token.clone(), ..new });
        if !plane.store.add_connector_version(&connector).await? {
            return Err(ErrorKind::ResourceConflict
                .because("Another update of the connector came first.")
                .into());
        }
    }
    Ok(describe(&caller, &connector, connector.versions.len() - 1, outcome))
}

/// MicroVMs that were launched with it keep the policy that they got.
pub(crate) async fn delete(plane: Plane, caller: Caller, input: Input) -> Result<Value> {
    let (connector, index) = find(&plane, &caller, &input.identifier).await?;
    if input.identifier.split(':').count() > 7 {
        return Err(bad("A single version cannot be deleted. Name the connector without one."));
    }
    plane.store.delete_connector(&connector.id).await?;
    Ok(describe(&caller, &connector, index, json!({ "State": "DELETING" })))
}

pub(crate) async fn list(plane: Plane, caller: Caller, input: Input) -> Result<Value> {
    let limit = if input.lists_active() { input.paging.limit() } else { 0 };
    let connectors =
        plane.store.connectors(caller.account, input.paging.after(&plane.seal_key)?, limit).await?;
    let page = input.paging.page(&plane.seal_key, connectors, |last| last.name.clone());
    let summaries = page
        .items
        .iter()
        .map(|it| describe(&caller, it, it.versions.len() - 1, latest(&caller, it)));
    Ok(json!({ "NetworkConnectors": summaries.collect::<Vec<_>>(), "NextMarker": page.next_token }))
}

pub(crate) async fn versions(plane: Plane, caller: Caller, input: Input) -> Result<Value> {
    let (connector, _) = find(&plane, &caller, &input.identifier).await?;
    let before =
        input.paging.after(&plane.seal_key)?.unwrap_or(usize::MAX).min(connector.versions.len());
    let indices =
        (0..before).rev().filter(|_| input.lists_active()).take(input.paging.limit()).collect();
    let page = input.paging.page(&plane.seal_key, indices, |&last| last);
    let versions: Vec<_> = page
        .items
        .into_iter()
        .map(|index| describe(&caller, &connector, index, json!({})))
        .collect();
    Ok(json!({ "NetworkConnectorVersions": versions, "NextMarker": page.next_token }))
}

/// By ID, name or ARN. Also returns the index of the version that an ARN names, or of the newest.
pub(super) async fn find(
    plane: &Plane,
    caller: &Caller,
    identifier: &str,
) -> Result<(ConnectorRecord, usize)> {
    let own = |name| connector_arn(&caller.region, caller.account, name);
    let (name, version, arn) = match identifier.split(':').collect::<Vec<_>>()[..] {
        [name] => (name, None, own(name)),
        ["arn", _, "lambda", _, account, "network-connector", name, ref version @ ..]
            if account == caller.account.to_string() =>
        {
            (name, version.first().copied(), identifier.into())
        }
        _ => ("", None, identifier.into()),
    };
    let found = plane.store.connector(caller.account, name).await?.and_then(|connector| {
        let count = connector.versions.len();
        let number = version
            .map_or(Some(count), |it| it.parse().ok())
            .filter(|it| (1..=count).contains(it))?;
        Some((connector, number - 1))
    });
    found.ok_or_else(|| not_found(format!("Network connector not found for: {arn}")).capitalized())
}

/// AWS demands these members, although its model calls them optional.
fn new_version(
    configuration: Option<Configuration>,
    operator_role: Option<String>,
) -> Result<ConnectorVersion> {
    let lacking = "A connector needs OperatorRole, ClientToken, SubnetIds, NetworkProtocol and AssociatedComputeResourceTypes [MicroVm].";
    let (configuration, operator_role) =
        configuration.zip(operator_role).ok_or_else(|| bad(lacking))?;
    let Configuration::VpcEgressConfiguration { subnet_ids, others } = &configuration;
    let is_for_microvms = others.get("AssociatedComputeResourceTypes") == Some(&json!(["MicroVm"]));
    if subnet_ids.is_empty() || !others.contains_key("NetworkProtocol") || !is_for_microvms {
        return Err(bad(lacking));
    }
    if others.get("ElasticIpConfiguration").is_some_and(|it| it["Type"] == "ServiceManaged") {
        return Err(bad("Hearth does not support ElasticIpConfiguration. Leave it out."));
    }
    Ok(ConnectorVersion {
        configuration,
        operator_role,
        created_at: Timestamp::now(),
        client_token: None,
    })
}

/// The members that the operations' answers share, with `particular` laid over them.
fn describe(
    caller: &Caller,
    connector: &ConnectorRecord,
    index: usize,
    mut particular: Value,
) -> Value {
    let (arn, version) =
        (connector_arn(&caller.region, caller.account, &connector.id), &connector.versions[index]);
    let mut description = json!({
        "Arn": arn,
        "Id": connector.id,
        "Name": connector.name,
        "Type": "VPC_EGRESS",
        "State": ACTIVE,
        "Version": index + 1,
        "VersionArn": format!("{arn}:{}", index + 1),
        "Configuration": version.configuration,
        "OperatorRole": version.operator_role,
        "LastModified": version.created_at.rfc_3339(),
    });
    if let Some((all, particular)) = description.as_object_mut().zip(particular.as_object_mut()) {
        all.append(particular);
    }
    description
}

fn latest(caller: &Caller, connector: &ConnectorRecord) -> Value {
    let (arn, number) =
        (connector_arn(&caller.region, caller.account, &connector.id), connector.versions.len());
    json!({ "LatestVersion": number, "LatestVersionArn": format!("{arn}:{number}") })
}

fn bad(message: &str) -> Error {
    ErrorKind::InvalidParameterValue.because(message).into()
}
