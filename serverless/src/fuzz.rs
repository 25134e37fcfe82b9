//! What `cargo xtask fuzz` feeds here.

use std::path::Path;

use anyhow::Result;

use crate::service::NO_ACCOUNT;
use crate::{Options, Service};

/// A `serverless.yml` in `dir`, with a `.env` if that follows after a NUL.
pub fn service(text: &str, dir: &Path) -> Result<()> {
    let ((yaml, dotenv), file) =
        (text.split_once('\0').unwrap_or((text, "")), dir.join("serverless.yml"));
    fs_err::write(&file, yaml)?;
    fs_err::write(dir.join(".env"), dotenv)?;
    let flags = [("config".into(), file.display().to_string())].into();
    let options = Options { flags, parameters: Default::default(), resolved: None };
    Service::read(&options)?.block(NO_ACCOUNT, None).map(drop)
}
