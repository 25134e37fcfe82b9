//! Hearth's side: each time runs from the client's first call to the app's first byte over TLS.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use hearth_client::{App, Client, zip_folder};
use hearth_e2e::{Server, sh, source};
use hearth_protocol::api::{BuildSpec, Hook, Hooks, IdlePolicy, Microvm, Resources, RunMicrovm};
use hearth_protocol::host::Change;
use hearth_protocol::token::DEFAULT_PORT;
use tempfile::TempDir;

use crate::{APP, MEMORY_MIB};

pub(crate) struct Ours {
    pub(crate) server: Server,
    pub(crate) client: Client,
}

/// A copy of the app, to build as the image `name`.
pub(crate) struct Project {
    name: &'static str,
    pub(crate) dir: TempDir,
}

impl Project {
    pub(crate) fn new(name: &'static str) -> Result<Self> {
        let dir = TempDir::new()?;
        sh(&format!("cp {:?}/* {:?}", source(APP), dir.path()))?;
        Ok(Self { name, dir })
    }

    /// Changes one line, and returns what the app then answers with.
    pub(crate) fn edit(&self, number: usize) -> Result<String> {
        let greeting = format!("\"hello {number}\"");
        let code = fs_err::read_to_string(source(APP).join("app.py"))?;
        fs_err::write(self.dir.path().join("app.py"), code.replace("\"hello\"", &greeting))?;
        Ok(greeting)
    }
}

impl Ours {
    pub(crate) fn start() -> Result<Self> {
        let server = Server::start("burst_factor = 1")?;
        Ok(Self { client: server.client(), server })
    }

    /// The signatures, the database, the token, a new TLS connection and the run hook.
    pub(crate) async fn launch(&self, project: &Project) -> Result<(Duration, Microvm)> {
        let idle_policy = IdlePolicy {
            max_idle_duration_seconds: 600,
            suspended_duration_seconds: 600,
            auto_resume_enabled: true,
        };
        let launch = RunMicrovm {
            image_identifier: project.name.into(),
            idle_policy: Some(idle_policy),
            ..Default::default()
        };
        let started = Instant::now();
        let microvm = self.client.run(&launch).await?;
        first_byte(&self.client.app(&microvm, DEFAULT_PORT).await?).await?;
        Ok((started.elapsed(), microvm))
    }

    /// Returns a client of its app that has no connection and no TLS session to reuse.
    pub(crate) async fn suspend(&self, microvm: &Microvm) -> Result<App> {
        self.client.change_and_wait(microvm.summary.microvm_id, Change::Suspend).await?;
        Ok(self.server.client().app(microvm, DEFAULT_PORT).await?)
    }

    pub(crate) async fn terminate(&self, microvm: &Microvm) -> Result<()> {
        Ok(self.client.change_and_wait(microvm.summary.microvm_id, Change::Terminate).await?)
    }

    /// Changes one line of the app, then packs, uploads, builds and launches it.
    pub(crate) async fn rebuild(&self, project: &Project, edit: usize) -> Result<Duration> {
        let greeting = project.edit(edit)?;
        let started = Instant::now();
        self.build(project).await?;
        let (_, microvm) = self.launch(project).await?;
        let elapsed = started.elapsed();

        let answer =
            self.client.app(&microvm, DEFAULT_PORT).await?.get("/").send().await?.text().await?;
        ensure!(answer.contains(&greeting), "the old code answered: {answer}");
        self.terminate(&microvm).await.map(|()| elapsed)
    }

    pub(crate) async fn build(&self, project: &Project) -> Result<()> {
        let mut hooks = Hooks { port: Some(9000), ..Hooks::default() };
        hooks.enable(Hook::Ready, None);
        hooks.enable(Hook::Run, Some(30));
        let uri = self.client.upload(zip_folder(project.dir.path(), |_, _| true)?).await?;
        let resources = Some(vec![Resources { minimum_memory_mib: MEMORY_MIB }]);
        let spec = BuildSpec { hooks: Some(hooks), resources, ..self.client.build_spec(uri) };
        Ok(self.client.build_image(&project.name.parse()?, spec).await.map(drop)?)
    }
}

/// Of the body.
pub(crate) async fn first_byte(app: &App) -> Result<Duration> {
    let started = Instant::now();
    app.get("/").send().await?.error_for_status()?.chunk().await?.context("the answer is empty")?;
    Ok(started.elapsed())
}
