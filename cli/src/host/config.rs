//! The server's configuration file.

use std::path::Path;

use anyhow::{Context, Result};
use hearth_vmm_agent::AgentConfig;

pub(crate) fn read(file: Option<&Path>) -> Result<AgentConfig> {
    let Some(file) = file else { return Ok(AgentConfig::default()) };
    toml::from_str(&fs_err::read_to_string(file)?)
        .with_context(|| format!("reading {}", file.display()))
}
