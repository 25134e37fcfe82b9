//! Finds the login that `docker login` saved: in its file, or with a credential helper.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use hearth_protocol::api::{Login, registry_name};
use hearth_protocol::{Secret, SecretBytes};
use serde::Deserialize;

/// The name under which Docker keeps its own registry's login.
const DOCKER_HUB: (&str, &str) = ("docker.io", "https://index.docker.io/v1/");

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    auths: BTreeMap<String, Saved>,
    cred_helpers: BTreeMap<String, String>,
    creds_store: Option<String>,
}

#[derive(Deserialize)]
struct Saved {
    /// `user:password`
    auth: Option<SecretBytes>,
    identitytoken: Option<Secret>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Helped {
    username: String,
    secret: Secret,
}

pub(super) fn login(registry: &str) -> Result<Login> {
    let dir = std::env::var_os("DOCKER_CONFIG").map(PathBuf::from);
    let dir = dir.or_else(|| Some(std::env::home_dir()?.join(".docker"))).unwrap_or_default();
    let file = dir.join("config.json");
    let find = || {
        let text = fs_err::read_to_string(&file)?;
        let config: Config = serde_json::from_str(text.trim_start_matches('\u{feff}'))?;
        match entry(config.cred_helpers, registry)
            .or(config.creds_store)
            .filter(|it| !it.is_empty())
        {
            Some(helper) => ask(&helper, registry),
            None => entry(config.auths, registry).and_then(Saved::login).context("it has none"),
        }
    };
    find().with_context(|| {
        format!("without --username, {} must have a login to {registry}", file.display())
    })
}

fn entry<T>(entries: BTreeMap<String, T>, registry: &str) -> Option<T> {
    entries.into_iter().find(|(name, _)| registry_name(name) == registry).map(|(_, it)| it)
}

impl Saved {
    fn login(self) -> Option<Login> {
        if let Some(password) = self.identitytoken {
            return Some(Login { username: Login::TOKEN_USER.into(), password });
        }
        let (username, password) =
            str::from_utf8(self.auth.as_ref()?.expose()).ok()?.split_once(':')?;
        Some(Login { username: username.into(), password: password.to_owned().into() })
    }
}

fn ask(helper: &str, registry: &str) -> Result<Login> {
    let program = format!("docker-credential-{helper}");
    let mut command = Command::new(&program);
    command.arg("get").stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn().with_context(|| format!("running {program}"))?;
    let server = if registry == DOCKER_HUB.0 { DOCKER_HUB.1 } else { registry };
    child.stdin.take().context("it has no input")?.write_all(server.as_bytes())?;
    let output = child.wait_with_output()?;
    ensure!(
        output.status.success(),
        "{program} says: {}",
        String::from_utf8_lossy(&output.stdout).trim()
    );
    let Helped { username, secret } = serde_json::from_slice(&output.stdout)?;
    Ok(Login { username, password: secret })
}
