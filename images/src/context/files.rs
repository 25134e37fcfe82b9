//! Finds the files in a context that say what to build, for the server and the client alike.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use crate::paths;

const IGNORE: &str = ".dockerignore";

/// Relative to the context.
pub struct BuildFiles {
    pub dockerfile: PathBuf,
    pub ignore: Option<PathBuf>,
}

impl BuildFiles {
    pub const DOCKERFILE: &str = "Dockerfile";

    /// `asked` is the Dockerfile's path, if that is not the usual one. `list` gives the names in a
    /// folder of the context, or none if there is no such folder.
    pub fn find(
        asked: Option<&str>,
        list: impl Fn(&Path) -> Result<Vec<OsString>>,
    ) -> Result<Option<Self>> {
        // Windows and macOS would find a file under any letter case, so users do not mind it.
        let spelled = |path: &Path| {
            let (dir, name) = (path.parent().unwrap_or(path), path.file_name().unwrap_or_default());
            let mut names = list(dir)?;
            names.retain(|it| it.eq_ignore_ascii_case(name));
            match &names[..] {
                _ if names.iter().any(|it| it == name) => Ok(Some(path.to_owned())),
                [] => Ok(None),
                [only] => Ok(Some(dir.join(only))),
                several => bail!("{several:?} could each be {name:?}"),
            }
        };
        let Some(dockerfile) = spelled(&paths::clean(asked.unwrap_or(Self::DOCKERFILE)))? else {
            return Ok(None);
        };
        let mut own = dockerfile.clone().into_os_string();
        own.push(IGNORE);
        let ignore = match spelled(own.as_ref())? {
            None => spelled(IGNORE.as_ref())?,
            own => own,
        };
        Ok(Some(Self { dockerfile, ignore }))
    }
}
