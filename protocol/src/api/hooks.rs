//! Lifecycle hooks: which ones an image version enables, and for how long each may take.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantArray};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, VariantArray)]
#[strum(ascii_case_insensitive)]
pub enum Hook {
    Ready,
    Validate,
    Run,
    Suspend,
    Resume,
    Terminate,
}

impl Hook {
    /// Every hook's path is this plus its name in lower case.
    pub const PATH_PREFIX: &str = "/aws/lambda-microvms/runtime/v1/";

    pub fn path(self) -> String {
        format!("{}{}", Self::PATH_PREFIX, self.to_string().to_lowercase())
    }

    /// Whether this hook belongs to the build, and not to a microVM's life.
    pub fn is_for_builds(self) -> bool {
        matches!(self, Self::Ready | Self::Validate)
    }

    /// AWS publishes no defaults. These are the longest that have been reported for it.
    fn default_timeout_seconds(self) -> u32 {
        match self {
            Self::Ready => 60,
            Self::Validate => 30,
            Self::Run | Self::Suspend | Self::Resume | Self::Terminate => 2,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum HookState {
    Enabled,
    Disabled,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hooks {
    pub port: Option<u16>,
    pub microvm_image_hooks: Option<ImageHooks>,
    pub microvm_hooks: Option<MicrovmHooks>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ImageHooks {
    pub ready: Option<HookState>,
    pub ready_timeout_in_seconds: Option<u32>,
    pub validate: Option<HookState>,
    pub validate_timeout_in_seconds: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MicrovmHooks {
    pub run: Option<HookState>,
    pub run_timeout_in_seconds: Option<u32>,
    pub suspend: Option<HookState>,
    pub suspend_timeout_in_seconds: Option<u32>,
    pub resume: Option<HookState>,
    pub resume_timeout_in_seconds: Option<u32>,
    pub terminate: Option<HookState>,
    pub terminate_timeout_in_seconds: Option<u32>,
}

/// How to call one enabled hook.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HookSettings {
    pub hook: Hook,
    pub port: u16,
    pub timeout: Duration,
}

impl Hooks {
    pub fn enable(&mut self, hook: Hook, timeout_seconds: Option<u32>) {
        let (state, timeout) = self.members(hook);
        (*state, *timeout) = (Some(HookState::Enabled), timeout_seconds);
    }

    pub fn is_enabled(mut self, hook: Hook) -> bool {
        *self.members(hook).0 == Some(HookState::Enabled)
    }

    /// `None` if the hook is not to be called.
    pub fn settings(mut self, hook: Hook) -> Option<HookSettings> {
        let port = self.port.filter(|_| self.is_enabled(hook))?;
        let seconds = self.members(hook).1.unwrap_or(hook.default_timeout_seconds());
        Some(HookSettings { hook, port, timeout: Duration::from_secs(seconds.into()) })
    }

    fn members(&mut self, hook: Hook) -> (&mut Option<HookState>, &mut Option<u32>) {
        let image = self.microvm_image_hooks.get_or_insert_default();
        let microvm = self.microvm_hooks.get_or_insert_default();
        match hook {
            Hook::Ready => (&mut image.ready, &mut image.ready_timeout_in_seconds),
            Hook::Validate => (&mut image.validate, &mut image.validate_timeout_in_seconds),
            Hook::Run => (&mut microvm.run, &mut microvm.run_timeout_in_seconds),
            Hook::Suspend => (&mut microvm.suspend, &mut microvm.suspend_timeout_in_seconds),
            Hook::Resume => (&mut microvm.resume, &mut microvm.resume_timeout_in_seconds),
            Hook::Terminate => (&mut microvm.terminate, &mut microvm.terminate_timeout_in_seconds),
        }
    }
}
