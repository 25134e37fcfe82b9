//! `invoke`: the microVM that lives for one request.

use hearth_protocol::api::{IdlePolicy, RunMicrovm};

use crate::Deployed;
use crate::resources::logging;

/// It ends by itself after this, should the command be killed.
const IDLE_SECONDS: u32 = 60;

impl Deployed {
    pub fn launch_for_one_request(&self, payload: Option<String>) -> RunMicrovm {
        RunMicrovm {
            image_identifier: self.image_arn.clone(),
            execution_role_arn: Some(self.execution_role.clone()),
            idle_policy: Some(IdlePolicy {
                max_idle_duration_seconds: IDLE_SECONDS,
                suspended_duration_seconds: 0,
                auto_resume_enabled: false,
            }),
            run_hook_payload: payload.map(Into::into),
            egress_network_connectors: self.connector_arn.clone().map(|arn| vec![arn]),
            logging: Some(logging(self.log_group.clone())),
            ..RunMicrovm::default()
        }
    }
}
