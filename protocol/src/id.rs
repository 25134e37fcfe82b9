//! Identifiers. Parsing admits only text that is safe in a path, a URL and a terminal.

use std::fmt;
use std::net::Ipv4Addr;
use std::str::FromStr;

use uuid::Uuid;

#[derive(Debug, thiserror::Error)]
#[error("{text:?} is not {expected}")]
pub struct InvalidId {
    text: String,
    expected: &'static str,
}

/// Gives an identifier its one text form, for `Display`, `FromStr` and serde alike.
macro_rules! text_form {
    ($name:ident, $expected:literal, parse: $parse:expr, show: |$this:ident, $f:ident| $show:expr) => {
        impl FromStr for $name {
            type Err = InvalidId;

            fn from_str(text: &str) -> Result<Self, InvalidId> {
                let parse: fn(&str) -> Option<Self> = $parse;
                parse(text).ok_or_else(|| InvalidId { text: text.to_owned(), expected: $expected })
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, $f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let $this = self;
                $show
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}

/// A tenant: twelve digits, as on AWS.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AccountId(u64);

impl AccountId {
    pub const ZERO: Self = Self(0);

    pub fn random() -> Self {
        Self(Uuid::new_v4().as_u64_pair().1 % 1_000_000_000_000)
    }
}

text_form!(AccountId, "an account ID of 12 digits",
    parse: |text| {
        let digits = text.len() == 12 && text.bytes().all(|byte| byte.is_ascii_digit());
        text.parse().ok().filter(|_| digits).map(Self)
    },
    show: |id, f| write!(f, "{:012}", id.0)
);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MicrovmId(Uuid);

impl MicrovmId {
    pub fn random() -> Self {
        Self(Uuid::new_v4())
    }
}

text_form!(MicrovmId, "a microVM ID (microvm-<uuid>)",
    parse: |text| text.strip_prefix("microvm-")?.parse().ok().map(Self),
    show: |id, f| write!(f, "microvm-{}", id.0)
);

/// A microVM's ID, or its name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MicrovmRef(String);

impl From<MicrovmId> for MicrovmRef {
    fn from(id: MicrovmId) -> Self {
        Self(id.to_string())
    }
}

impl From<&Self> for MicrovmRef {
    fn from(other: &Self) -> Self {
        other.clone()
    }
}

text_form!(MicrovmRef, "a microVM's ID or name",
    parse: |text| {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
        let is_plain = text.starts_with(char::is_alphanumeric) && text.bytes().all(allowed);
        is_plain.then(|| Self(text.to_owned()))
    },
    show: |it, f| f.write_str(&it.0)
);

/// One build of one image version, and so also the snapshot that it leaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BuildId(Uuid);

impl BuildId {
    pub fn random() -> Self {
        Self(Uuid::new_v4())
    }
}

text_form!(BuildId, "a build ID",
    parse: |text| text.parse().ok().map(Self),
    show: |id, f| id.0.fmt(f)
);

/// An agent's data folder, for as long as that lasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct HostId(Uuid);

impl HostId {
    /// The only one of a single machine. In a cluster it stands for none.
    pub const LOCAL: Self = Self(Uuid::nil());

    pub fn random() -> Self {
        Self(Uuid::new_v4())
    }

    /// Always the same one for the same `seed`.
    pub fn derived(seed: &str) -> Self {
        Self(uuid_of(seed))
    }
}

text_form!(HostId, "a host's ID (host-<uuid>)",
    parse: |text| text.strip_prefix("host-")?.parse().ok().map(Self),
    show: |id, f| write!(f, "host-{}", id.0)
);

fn uuid_of(seed: &str) -> Uuid {
    let hash = blake3::hash(seed.as_bytes());
    Uuid::from_bytes(std::array::from_fn(|at| hash.as_bytes()[at]))
}

/// Random, so that after a rollback or a stop no other command answers to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CommandId(u64);

impl CommandId {
    pub fn random() -> Self {
        Self(Uuid::new_v4().as_u64_pair().1 & 0xffff_ffff_ffff)
    }
}

text_form!(CommandId, "a command's ID (cmd-<12 digits>)",
    parse: |text| u64::from_str_radix(text.strip_prefix("cmd-")?, 16).ok().map(Self),
    show: |id, f| write!(f, "cmd-{:012x}", id.0)
);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ImageName(String);

text_form!(ImageName, "an image name (1 to 64 letters, digits, '-' and '_')",
    parse: |text| {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        ((1..=64).contains(&text.len()) && text.bytes().all(allowed)).then(|| Self(text.to_owned()))
    },
    show: |name, f| f.write_str(&name.0)
);

/// `1.0`, `2.0` and so on: only the first number ever changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ImageVersion(pub u32);

text_form!(ImageVersion, "an image version such as 1.0",
    parse: |text| text.strip_suffix(".0")?.parse().ok().map(Self),
    show: |version, f| write!(f, "{}.0", version.0)
);

/// Where clients reach a microVM: a bare host, with a port only if that is not 443. Those of
/// `hearth dev` have no TLS, and are written as URLs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Endpoint {
    host: String,
    port: u16,
    is_plain: bool,
}

impl Endpoint {
    pub const DEFAULT_PORT: u16 = 443;

    /// A name under `domain`. Without one it is an address in 127.0.0.0/8, clear of the
    /// 127.0.0.0/16 that other software favours.
    pub fn random(domain: Option<&str>, port: u16) -> Self {
        Self::named(Uuid::new_v4(), domain, port)
    }

    /// The same, but always the same one for the same `seed`.
    pub fn derived(seed: &str, domain: Option<&str>, port: u16) -> Self {
        Self::named(uuid_of(seed), domain, port)
    }

    fn named(uuid: Uuid, domain: Option<&str>, port: u16) -> Self {
        let [x, y, z, ..] = uuid.into_bytes();
        let loopback = || Ipv4Addr::new(127, 1 + x % 254, y, 1 + z % 254).to_string();
        let host = domain.map_or_else(loopback, |domain| format!("{uuid}.{domain}"));
        Self { host, port, is_plain: false }
    }

    pub fn plain(port: u16) -> Self {
        Self { host: Ipv4Addr::LOCALHOST.to_string(), port, is_plain: true }
    }

    /// With no slash at its end.
    pub fn url(&self) -> String {
        format!("{}{self}", if self.is_plain { "" } else { "https://" })
    }

    pub fn host(&self) -> &str {
        &self.host
    }
}

text_form!(Endpoint, "an endpoint",
    parse: |text| {
        let (text, is_plain) = text.strip_prefix("http://").map_or((text, false), |it| (it, true));
        let (host, port) = text.split_once(':').unwrap_or((text, "443"));
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-.".contains(&byte);
        let port = port.parse().ok().filter(|_| !host.is_empty() && host.bytes().all(allowed))?;
        Some(Self { host: host.to_ascii_lowercase(), port, is_plain })
    },
    show: |endpoint, f| match endpoint.port {
        port if endpoint.is_plain => write!(f, "http://{}:{port}", endpoint.host),
        Self::DEFAULT_PORT => f.write_str(&endpoint.host),
        port => write!(f, "{}:{port}", endpoint.host),
    }
);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn identifiers_read_back_what_they_print() {
        let (microvm, account) = (MicrovmId::random(), AccountId::random());
        assert_eq!(microvm.to_string().parse::<MicrovmId>().unwrap(), microvm);
        assert_eq!(account.to_string().parse::<AccountId>().unwrap(), account);
        assert_eq!("12.0".parse::<ImageVersion>().unwrap(), ImageVersion(12));
    }

    #[test]
    fn an_endpoint_names_its_port_only_when_that_is_not_443() {
        for text in ["127.3.4.5", "127.3.4.5:8443", "http://127.0.0.1:443"] {
            assert_eq!(text.parse::<Endpoint>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn an_image_name_cannot_be_a_path() {
        for text in ["", "..", "a/b", "a b", &"x".repeat(65)] {
            assert!(text.parse::<ImageName>().is_err(), "{text:?}");
        }
    }
}
