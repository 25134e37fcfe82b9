//! The `--allow` flag of launches, builds and updates.

use std::str::FromStr;

use anyhow::Result;
use hearth_protocol::AllowList;

pub(super) const HELP: &str = "Where it may connect to: `none`, `all`, or a list such as pypi.org,*.github.com,203.0.113.0/24";

/// `None` for all that its connector opens.
#[derive(Clone)]
pub(super) struct Allow(pub(super) Option<AllowList>);

impl FromStr for Allow {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(Self(match text {
            "all" => None,
            "none" => Some(AllowList::default()),
            _ => Some(AllowList(
                text.split(',').map(|it| it.trim().parse()).collect::<Result<_, _>>()?,
            )),
        }))
    }
}
