//! The server's configuration file. `docs/operating.md` explains each key.

use std::collections::{BTreeMap, HashMap};
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hearth_control_plane::{LogLimits, OutsideBucket, QuotaSettings, RoleMapping};
use hearth_images::{Limits, Routes};
use hearth_protocol::api::{DEFAULT_DURATION_SECONDS, registry_name};
use hearth_protocol::{AccountId, Endpoint};
use hearth_vmm_agent::{AgentConfig, Domain, GuestLimits};
use ipnet::Ipv4Net;
use serde::Deserialize;
use url::Url;

use super::cluster::ClusterConfig;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    endpoint_port: Option<NonZero<u16>>,
    endpoint_domain: Option<String>,
    tls_certificate: Option<PathBuf>,
    tls_key: Option<PathBuf>,
    burst_factor: Option<NonZero<u32>>,
    memory_reserve_mib: Option<u64>,
    pool_mib: Option<u64>,
    disk_reserve_mib: Option<u64>,
    cgroup_parent: PathBuf,
    guest_disk_gib: Option<NonZero<u16>>,
    guest_connections: Option<NonZero<u32>>,
    guest_log_kib_per_second: Option<NonZero<u32>>,
    guest_patience_seconds: Option<NonZero<u32>>,
    cache_days: Option<u16>,
    max_duration_seconds: Option<u32>,
    link_range: Option<Ipv4Net>,
    log_stream_mib: Option<NonZero<u16>>,
    log_total_mib: Option<NonZero<u32>>,
    log_retention_days: Option<NonZero<u16>>,
    build_seconds: Option<NonZero<u32>>,
    build_mib: Option<NonZero<u32>>,
    build_files: Option<NonZero<u32>>,
    proxy: Option<String>,
    no_proxy: Vec<String>,
    mirrors: BTreeMap<String, String>,
    subnets: BTreeMap<String, Vec<Ipv4Net>>,
    roles: Vec<RoleMapping>,
    buckets: Vec<OutsideBucket>,
    quotas: QuotaSettings,
    accounts: HashMap<AccountId, QuotaSettings>,
    cluster: ClusterConfig,
}

pub(crate) struct Config {
    pub(crate) agent: AgentConfig,
    pub(crate) plane: hearth_control_plane::Config,
    pub(crate) cluster: ClusterConfig,
}

pub(crate) fn read(file: Option<&Path>) -> Result<Config> {
    let Some(path) = file else { return File::default().complete() };
    let text = fs_err::read_to_string(path)?;
    // Only the line's number, since the line itself may hold a secret.
    let parsed = toml::from_str::<File>(&text).map_err(|error| {
        let line = 1 + text[..error.span().map_or(0, |span| span.start)].matches('\n').count();
        anyhow::anyhow!("line {line}: {}", error.message())
    });
    parsed.and_then(File::complete).with_context(|| format!("reading {}", path.display()))
}

impl File {
    fn complete(self) -> Result<Config> {
        let domain = self.endpoint_domain.map(|name| name.to_ascii_lowercase());
        let is_name = |name: &String| {
            name.parse::<Endpoint>().is_ok_and(|it| it.host() == name)
                && !name.split('.').any(str::is_empty)
        };
        ensure!(
            domain.iter().all(is_name),
            "endpoint_domain must be a bare DNS name, such as vm.example.com"
        );
        let has_certificate = self.tls_certificate.is_some();
        ensure!(
            has_certificate == self.tls_key.is_some() && (domain.is_some() || !has_certificate),
            "tls_certificate and tls_key go together, and need endpoint_domain"
        );
        let certificate = self.tls_certificate.zip(self.tls_key);
        let agent = AgentConfig {
            domain: domain.clone().map(|name| Domain { name, certificate }),
            burst_factor: self.burst_factor.unwrap_or(const { NonZero::new(4).unwrap() }),
            memory_reserve_mib: self.memory_reserve_mib,
            pool_mib: self.pool_mib,
            disk_reserve_mib: self.disk_reserve_mib.unwrap_or(512),
            cgroup_parent: self.cgroup_parent,
            guests: GuestLimits {
                disk_gib: self.guest_disk_gib.unwrap_or(const { NonZero::new(8).unwrap() }),
                connections: self
                    .guest_connections
                    .unwrap_or(const { NonZero::new(2000).unwrap() }),
                log_kib_per_second: self
                    .guest_log_kib_per_second
                    .unwrap_or(const { NonZero::new(1024).unwrap() }),
                patience: Duration::from_secs(
                    self.guest_patience_seconds.map_or(120, NonZero::get).into(),
                ),
            },
            cache_time: Duration::from_hours(24 * u64::from(self.cache_days.unwrap_or(7))),
            link_range: self.link_range.unwrap_or(Ipv4Net::new_assert([198, 19, 0, 0].into(), 16)),
            build_limits: Limits {
                time: Duration::from_secs(self.build_seconds.map_or(3600, NonZero::get).into()),
                bytes: u64::from(self.build_mib.map_or(32 << 10, NonZero::get)) << 20,
                files: self.build_files.map_or(2_000_000, NonZero::get).into(),
            },
            routes: Routes {
                mirrors: self.mirrors.iter().map(mirror).collect::<Result<_>>()?,
                proxy: self.proxy.as_deref().map(http_url).transpose().context("proxy")?,
                no_proxy: self.no_proxy,
            },
        };
        let logs = LogLimits {
            stream_bytes: u32::from(self.log_stream_mib.map_or(16, NonZero::get))
                .saturating_mul(1 << 20),
            total_bytes: u64::from(self.log_total_mib.map_or(1024, NonZero::get)) << 20,
            retention: Duration::from_hours(
                24 * u64::from(self.log_retention_days.map_or(14, NonZero::get)),
            ),
        };
        let plane = hearth_control_plane::Config {
            endpoint_port: self.endpoint_port.map_or(Endpoint::DEFAULT_PORT, NonZero::get),
            endpoint_domain: domain,
            longest_term_seconds: Some(
                self.max_duration_seconds.unwrap_or(DEFAULT_DURATION_SECONDS),
            )
            .filter(|&it| it > 0),
            subnets: self.subnets,
            roles: self.roles,
            buckets: self.buckets,
            logs,
            quotas: self.quotas,
            accounts: self.accounts,
            // Known once the store is open.
            first_account: AccountId::ZERO,
        };
        Ok(Config { agent, plane, cluster: self.cluster })
    }
}

fn mirror((registry, url): (&String, &String)) -> Result<(String, Url)> {
    let url = http_url(url).with_context(|| format!("the mirror of {registry}"))?;
    ensure!(
        !registry.contains('/'),
        "a mirror stands in for a whole registry, and {registry} is none"
    );
    ensure!(
        url.username().is_empty() && url.password().is_none(),
        "the mirror of {registry} has a login in its URL, which would be lent to every account"
    );
    Ok((registry_name(registry), url))
}

/// An error does not quote it, since it may hold a password.
fn http_url(text: &str) -> Result<Url> {
    let url = text.parse().ok().filter(|url: &Url| matches!(url.scheme(), "http" | "https"));
    url.context("it must be a URL that begins with http:// or https://")
}
