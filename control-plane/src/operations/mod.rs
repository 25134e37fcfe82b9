//! What each operation means. Its input has passed the model's constraints by now.

mod connectors;
pub(crate) mod images;
pub(crate) mod microvms;
mod paging;
mod spec;
pub(crate) mod tokens;

use std::sync::Arc;

pub(crate) use self::paging::PageKey;
use crate::ControlPlane;
use crate::error::{Result, invalid};

type Plane = Arc<ControlPlane>;

/// Refuses a member that Hearth cannot honour, where ignoring it would give less than was asked.
fn refuse_if_set<T>(name: &str, member: Option<T>) -> Result<()> {
    member
        .map_or(Ok(()), |_| Err(invalid(format!("Hearth does not support {name}. Leave it out."))))
}
