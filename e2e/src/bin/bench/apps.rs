//! The apps that are measured. Each answers on port 8080 in JSON, and takes hooks on port 9000.

use std::path::PathBuf;

use anyhow::Result;
use hearth_e2e::{setting, sh, source};
use hearth_images::Base;
use strum::{Display, EnumString};
use tempfile::TempDir;

const COUNTER: &str = "examples/counter";
/// The guest's memory, on both sides.
pub(crate) const MEMORY_MIB: i32 = 512;

#[derive(Clone, Copy, PartialEq, Eq, Display, EnumString)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum App {
    Python,
    Node,
    Static,
}

impl App {
    pub(crate) fn base(self) -> Base {
        match self {
            Self::Python => Base::Python,
            Self::Node => Base::Node,
            Self::Static => Base::Debian,
        }
    }

    pub(crate) fn file(self) -> Result<PathBuf> {
        Ok(match self {
            Self::Python => source(COUNTER).join("app.py"),
            Self::Node => source("e2e/apps/bench/app.mjs"),
            Self::Static => setting("HEARTH_TEST_STATIC_APP")?.into(),
        })
    }

    /// For its file in the folder `/app`.
    pub(crate) fn command(self) -> &'static [&'static str] {
        match self {
            Self::Python => &["/usr/bin/python3", "/app/app.py"],
            Self::Node => &["/usr/bin/node", "/app/app.mjs"],
            Self::Static => &["/app/app"],
        }
    }
}

/// What a bare guest has in its folder `/app`, and runs.
pub(crate) struct Contents {
    pub(crate) base: Base,
    /// Each with its name there, which begins with `app`.
    pub(crate) files: Vec<(PathBuf, String)>,
    pub(crate) command: Vec<String>,
}

impl Contents {
    pub(crate) fn of(app: App) -> Result<Self> {
        let file = app.file()?;
        let name = file.file_name().unwrap_or_default().display().to_string();
        let command = app.command().iter().map(|&word| word.into()).collect();
        Ok(Self { base: app.base(), files: vec![(file, name)], command })
    }

    /// Beside a plain relay from port 8081.
    pub(crate) fn with_relay(mut self) -> Result<Self> {
        self.files.push((App::Static.file()?, "app-relay".into()));
        let script = format!("/app/app-relay relay & exec {}", self.command.join(" "));
        Ok(Self { command: vec!["/bin/sh".into(), "-c".into(), script], ..self })
    }
}

/// A copy of an app, to build as the image `name`.
pub(crate) struct Project {
    pub(crate) name: &'static str,
    pub(crate) dir: TempDir,
    pub(crate) memory_mib: i32,
}

impl Project {
    pub(crate) fn new(name: &'static str, app: App) -> Result<Self> {
        let dir = TempDir::new()?;
        if app == App::Python {
            sh(&format!("cp {:?}/* {:?}", source(COUNTER), dir.path()))?;
        } else {
            sh(&format!("cp {:?} {:?}", app.file()?, dir.path()))?;
            let (base, command) = (app.base().reference(), app.command());
            let steps = format!("FROM {base}\nCOPY app* /app/\nCMD {command:?}\n");
            fs_err::write(dir.path().join("Dockerfile"), steps)?;
        }
        Ok(Self { name, dir, memory_mib: MEMORY_MIB })
    }

    /// With nine more copies of its base.
    pub(crate) fn ten_times(app: App) -> Result<Self> {
        let (project, base) = (Self::new("large", app)?, app.base().reference());
        let (file, from) = (project.dir.path().join("Dockerfile"), format!("FROM {base}\n"));
        let copies: String =
            (1..10).map(|it| format!("COPY --from={base} / /copy-{it}\n")).collect();
        fs_err::write(
            &file,
            fs_err::read_to_string(&file)?.replace(&from, &format!("{from}{copies}")),
        )?;
        Ok(project)
    }

    /// Changes one line of the Python app, and returns what it then answers with.
    pub(crate) fn edit(&self, number: usize) -> Result<String> {
        let greeting = format!("\"hello {number}\"");
        let code = fs_err::read_to_string(App::Python.file()?)?;
        fs_err::write(self.dir.path().join("app.py"), code.replace("\"hello\"", &greeting))?;
        Ok(greeting)
    }
}
