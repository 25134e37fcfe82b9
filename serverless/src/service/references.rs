//! What a name in a template stands for: a sandbox's own resources, or a value from the user.

use std::fmt;

use anyhow::Result;
use hearth_protocol::api::{connector_arn, default_log_group, image_arn};

use super::intrinsics::{Intrinsics, Value};
use super::{logical_id, resource_name};
use crate::document::{At, how_to_supply};

/// The error for a reference to what is not on Hearth, and has not been supplied.
#[derive(Debug)]
pub(super) struct Outside(String);

impl fmt::Display for Outside {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Intrinsics<'_> {
    /// `name` is a resource's, or that and an attribute's with a dot between.
    pub(super) fn reference(&self, name: &str, at: &At) -> Result<Value> {
        let service = self.service;
        let known = match name {
            _ if service.document.supplied(name)?.is_some() => None,
            "AWS::NoValue" => return Ok(Value::Nothing),
            "AWS::AccountId" => Some(self.account.to_string()),
            "AWS::Partition" => Some("aws".into()),
            "AWS::Region" => Some(service.region.clone()),
            "AWS::StackName" => Some(service.stack.clone()),
            "AWS::URLSuffix" => Some("amazonaws.com".into()),
            _ => match self.in_resources(&["Parameters", name, "Default"])? {
                Some(default) => Some(default.text()?),
                None => self.of_a_sandbox(name)?,
            },
        };
        known.map_or_else(|| self.supplied(name, at), |text| Ok(Value::Text(text)))
    }

    pub(super) fn supplied(&self, name: &str, at: &At) -> Result<Value> {
        let fault = || at.fault(format!("{name} is not on Hearth. {}", how_to_supply(name)));
        let unknown = || anyhow::Error::msg(Outside(fault().to_string()));
        self.value(&self.service.document.supplied(name)?.ok_or_else(unknown)?)
    }

    /// A mapping's entry, or a condition.
    pub(super) fn declared(&self, keys: &[&str], at: &At) -> Result<Value> {
        let missing = || at.fault(format!("there is no resources.{}", keys.join(".")));
        self.value(&self.in_resources(keys)?.ok_or_else(missing)?)
    }

    /// Of a role that the Framework would generate. It is a name that the operator can map.
    pub(super) fn role_arn(&self, id: &str) -> String {
        format!("arn:aws:iam::{}:role/{}", self.account, resource_name(&[&self.service.stack, id]))
    }

    /// `resources` may be a list of parts.
    fn in_resources(&self, keys: &[&str]) -> Result<Option<At<'_>>> {
        let Some(resources) = self.service.document.root().get("resources")? else {
            return Ok(None);
        };
        let parts = if resources.is_list() { resources.items()? } else { vec![resources] };
        parts.iter().rev().find_map(|part| part.find(keys).transpose()).transpose()
    }

    fn of_a_sandbox(&self, name: &str) -> Result<Option<String>> {
        let (id, attribute) = name.split_once('.').unwrap_or((name, ""));
        let (region, account) = (&self.service.region, self.account);
        let Some(block) = self.service.document.root().get("sandboxes")? else { return Ok(None) };
        for sandbox in block.keys() {
            let (is, image) =
                (|suffix| logical_id(sandbox, suffix) == id, self.service.image_name(sandbox));
            let is_role =
                ["ExecutionRole", "ImageBuildRole", "ConnectorOperatorRole"].into_iter().any(is);
            let group = || {
                let own = block.find(&[sandbox, "observability", "logs", "logGroup"])?;
                own.map_or(Ok(default_log_group(&image)), |it| it.text())
            };
            return Ok(Some(match attribute {
                "" | "Arn" | "ImageArn" if is("Image") => image_arn(region, account, &image),
                "" | "Arn" if is("Connector") => connector_arn(region, account, &image),
                "" if is("LogGroup") => group()?,
                "Arn" if is("LogGroup") => {
                    format!("arn:aws:logs:{region}:{account}:log-group:{}:*", group()?)
                }
                "" if is_role => resource_name(&[&self.service.stack, id]).to_string(),
                "Arn" if is_role => self.role_arn(id),
                _ => continue,
            }));
        }
        Ok(None)
    }
}
