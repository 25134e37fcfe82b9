//! The `sandboxes` block of a `serverless.yml`, on Hearth.
//!
//! | Module | Owns |
//! |---|---|
//! | `document` | YAML and the Framework's variables: from files to values that know their line |
//! | `service` | What those values mean: names, defaults and rules |
//! | `selection`, `package` | Which files make a sandbox's zip |
//! | `stack`, `resources` | The record of what is deployed, and the server's side of each sandbox |
//! | `deploy`, `plan`, `prune`, `invoke`, `logs`, `dev` | The commands |
//!
//! It is a client like any other: the server knows nothing of services or stages.

mod deploy;
mod dev;
mod document;
#[cfg(any(fuzzing, test))]
pub mod fuzz;
mod invoke;
mod logs;
mod package;
mod plan;
mod prune;
mod resources;
mod selection;
mod service;
mod stack;

pub use deploy::{DeployOptions, deploy, remove};
pub use dev::{DEV_PORT, Dev, DevOptions, Refresh};
pub use logs::{GroupReader, start_time};
pub use package::package;
pub use prune::prune;
pub use service::{Options, Service};
pub use stack::{Deployed, Stack};

/// Shows a line of progress, which may quote a user's or a guest's text.
pub type Say = fn(&str);
