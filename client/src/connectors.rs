//! Network connectors, and the tags that they and images take.

use hearth_protocol::api::{CONNECTORS_PREFIX, Empty, TAGS_PREFIX, Tags};
use hearth_protocol::{ImageName, Timestamp};
use reqwest::Method;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::transport::{NOTHING, checked, escape};
use crate::{Client, Result, if_present};

#[derive(Clone, Serialize)]
pub struct Vpc {
    pub subnet_ids: Vec<String>,
    pub security_group_ids: Vec<String>,
    pub protocol: &'static str,
    pub operator_role: String,
}

impl Client {
    /// Makes it, or its next version.
    pub async fn put_connector(&self, name: &ImageName, vpc: &Vpc) -> Result<()> {
        let mut input = json!({
            "OperatorRole": vpc.operator_role,
            "Configuration": { "VpcEgressConfiguration": {
                "SubnetIds": vpc.subnet_ids,
                "SecurityGroupIds": vpc.security_group_ids,
                "NetworkProtocol": vpc.protocol,
                "AssociatedComputeResourceTypes": ["MicroVm"],
            } },
        });
        let path = format!("{CONNECTORS_PREFIX}/{name}");
        if if_present(self.call::<Empty>(Method::PUT, &path, Some(&input)).await)?.is_none() {
            input["Name"] = name.to_string().into();
            input["ClientToken"] =
                format!("{:.40}{}", name.to_string(), Timestamp::now().millis()).into();
            self.call::<Empty>(Method::POST, CONNECTORS_PREFIX, Some(&input)).await?;
        }
        Ok(())
    }

    pub async fn delete_connector(&self, name: &ImageName) -> Result<()> {
        self.call(Method::DELETE, &format!("{CONNECTORS_PREFIX}/{name}"), NOTHING)
            .await
            .map(|Empty {}| ())
    }

    /// Any others are removed.
    pub async fn set_tags(&self, arn: &str, tags: &Tags) -> Result<()> {
        #[derive(Serialize, Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Tagged {
            tags: Tags,
        }
        let path = format!("{TAGS_PREFIX}/{}", escape(arn));
        let Tagged { tags: old } = self.get(&path).await?;
        for key in old.keys().filter(|key| !tags.contains_key(*key)) {
            checked(
                self.send_json(Method::DELETE, &format!("{path}?tagKeys={}", escape(key)), NOTHING)
                    .await?,
            )
            .await?;
        }
        if old != *tags {
            checked(
                self.send_json(Method::POST, &path, Some(&Tagged { tags: tags.clone() })).await?,
            )
            .await?;
        }
        Ok(())
    }
}
