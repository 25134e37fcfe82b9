//! An image's settings, in the form that Docker and OCI give them.

use std::collections::BTreeMap;

use hearth_protocol::api::Empty;
use serde::{Deserialize, Serialize};

const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Config {
    pub(crate) env: Environment,
    pub(crate) entrypoint: Vec<String>,
    pub(crate) cmd: Vec<String>,
    pub(crate) working_dir: String,
    pub(crate) user: String,
    pub(crate) shell: Vec<String>,
    pub(crate) on_build: Vec<String>,
    pub(crate) volumes: BTreeMap<String, Empty>,
    // The rest describe the image, and change nothing in a microVM.
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) exposed_ports: BTreeMap<String, Empty>,
    pub(crate) stop_signal: String,
    pub(crate) healthcheck: Option<Healthcheck>,
}

impl Config {
    /// Gives it a `PATH`, if it has none.
    pub(crate) fn completed(mut self) -> Self {
        self.env.0.entry("PATH".into()).or_insert_with(|| DEFAULT_PATH.into());
        self
    }

    pub(crate) fn in_shell(&self, command: &str) -> Vec<String> {
        let usual = ["/bin/sh".into(), "-c".into()];
        let shell = if self.shell.is_empty() { &usual } else { &self.shell[..] };
        [shell, &[command.into()]].concat()
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "Vec<String>", into = "Vec<String>")]
pub(crate) struct Environment(pub(crate) BTreeMap<String, String>);

impl From<Vec<String>> for Environment {
    fn from(assignments: Vec<String>) -> Self {
        let pairs = assignments.iter().filter_map(|it| it.split_once('='));
        Self(pairs.map(|(name, value)| (name.into(), value.into())).collect())
    }
}

impl From<Environment> for Vec<String> {
    fn from(environment: Environment) -> Self {
        environment.0.iter().map(|(name, value)| format!("{name}={value}")).collect()
    }
}

/// Times are in nanoseconds, and zero stands for a default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(crate) struct Healthcheck {
    pub(crate) test: Vec<String>,
    pub(crate) interval: u64,
    pub(crate) timeout: u64,
    pub(crate) start_period: u64,
    pub(crate) start_interval: u64,
    pub(crate) retries: u32,
}
