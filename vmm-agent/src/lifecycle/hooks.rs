//! Tells the app of the changes in its life.

use std::time::Duration;

use hearth_protocol::api::{Hook, HookSettings};
use serde_json::{Value, json};

use super::driver::Driver;
use super::end::End;
use super::saved::Cause;
use crate::guest::Channel;

/// What the hooks get around a suspend that is Hearth's own doing.
const OWN_HOOK_TIMEOUT: Duration = Duration::from_secs(60);

impl Driver {
    fn hook(&self, hook: Hook, channel: &Channel) -> Option<HookSettings> {
        self.template.recipe.hooks.settings(hook).filter(|_| channel.has_app)
    }

    pub(super) async fn call_hook(
        &self,
        channel: &Channel,
        hook: Hook,
        body: Option<Value>,
    ) -> Result<(), End> {
        let Some(settings) = self.hook(hook, channel) else { return Ok(()) };
        channel.call_hook(settings, body).await.map_err(|error| End::Hook(hook, error))
    }

    pub(super) async fn call_run_hook(&self, channel: &Channel) -> Result<(), End> {
        let mut body = json!({ "microvmId": self.id() });
        if let Some(payload) = &self.instance.spec.run_hook_payload {
            body["runHookPayload"] = payload.expose().into();
        }
        self.call_hook(channel, Hook::Run, Some(body)).await
    }

    /// A suspend that is Hearth's own doing must not cost the app its state, whatever its hooks say.
    pub(super) async fn call_hook_around(
        &self,
        cause: Cause,
        channel: &Channel,
        hook: Hook,
    ) -> Result<(), End> {
        if matches!(cause, Cause::Idle | Cause::Order) {
            return self.call_hook(channel, hook, None).await;
        }
        if let Some(settings) = self.hook(hook, channel) {
            let settings = HookSettings { timeout: OWN_HOOK_TIMEOUT, ..settings };
            if let Err(error) = channel.call_hook(settings, None).await {
                self.log.say(&format!("[hearth: the {hook} hook {error}]"));
            }
        }
        Ok(())
    }
}
