//! The only places that a user lets a guest connect to.

use std::fmt;
use std::net::Ipv4Addr;
use std::str::FromStr;

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

const LONGEST_NAME: usize = 253;
const LONGEST_LABEL: usize = 63;

/// It narrows a policy, and opens nothing that the policy does not. An empty one closes all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AllowList(pub Vec<Allowed>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Allowed {
    Range(Ipv4Net),
    Name(String),
    /// Every name that ends in this, which begins with a dot.
    Below(String),
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is no IPv4 address or range, no domain name, and no pattern such as *.example.com")]
pub struct NotAllowable(String);

impl AllowList {
    pub fn ranges(&self) -> impl Iterator<Item = Ipv4Net> {
        self.0
            .iter()
            .filter_map(|it| if let Allowed::Range(range) = it { Some(*range) } else { None })
    }

    pub fn has_name(&self, name: &str) -> bool {
        let name = plain(name);
        is_name(&name)
            && self.0.iter().any(|allowed| match allowed {
                Allowed::Range(_) => false,
                Allowed::Name(it) => name == *it,
                Allowed::Below(it) => name.ends_with(it),
            })
    }
}

fn plain(name: &str) -> String {
    name.strip_suffix('.').unwrap_or(name).to_ascii_lowercase()
}

fn is_name(name: &str) -> bool {
    let is_label = |label: &str| {
        (1..=LONGEST_LABEL).contains(&label.len())
            && label.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it))
    };
    let is_address = name.rsplit('.').take(1).flat_map(str::bytes).all(|it| it.is_ascii_digit());
    name.len() <= LONGEST_NAME && name.split('.').all(is_label) && !is_address
}

impl FromStr for Allowed {
    type Err = NotAllowable;

    fn from_str(text: &str) -> Result<Self, NotAllowable> {
        if let Ok(range) = text.parse().or_else(|_| text.parse::<Ipv4Addr>().map(Ipv4Net::from)) {
            return Ok(Self::Range(range.trunc()));
        }
        let name = plain(text);
        match name.strip_prefix("*.") {
            Some(domain) if is_name(domain) => Ok(Self::Below(format!(".{domain}"))),
            None if is_name(&name) => Ok(Self::Name(name)),
            _ => Err(NotAllowable(text.into())),
        }
    }
}

impl fmt::Display for Allowed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Range(range) => range.fmt(f),
            Self::Name(name) => name.fmt(f),
            Self::Below(domain) => write!(f, "*{domain}"),
        }
    }
}

impl TryFrom<String> for Allowed {
    type Error = NotAllowable;

    fn try_from(text: String) -> Result<Self, NotAllowable> {
        text.parse()
    }
}

impl From<Allowed> for String {
    fn from(allowed: Allowed) -> Self {
        allowed.to_string()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_name_covers_itself_and_a_pattern_what_is_below_it() {
        let list = AllowList(["PyPI.org.", "*.example.com"].map(|it| it.parse().unwrap()).into());
        for name in ["pypi.org", "PYPI.ORG.", "a.example.com", "a.b.example.com."] {
            assert!(list.has_name(name), "{name}");
        }
        for name in ["a.pypi.org", "example.com", "badexample.com", r"a\.example.com", "pypi.org.x"]
        {
            assert!(!list.has_name(name), "{name}");
        }
        for text in
            ["*", "", "a.*.com", "10.0.0", "10.0.0.0/33", "::1", "https://a.com", "a.com:443"]
        {
            assert!(text.parse::<Allowed>().is_err(), "{text}");
        }
    }

    proptest! {
        #[test]
        fn what_is_accepted_prints_as_it_means(text in "[*aB0-3./ -]{0,12}") {
            if let Ok(allowed) = text.parse::<Allowed>() {
                prop_assert_eq!(allowed.to_string().parse::<Allowed>().unwrap(), allowed);
            }
        }
    }
}
