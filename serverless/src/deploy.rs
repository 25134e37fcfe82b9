//! `deploy` and `remove`: they make the server's side of a stack match the file, or take it away.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use hearth_client::{Client, Object, if_present};
use hearth_protocol::api::BuildSpec;

use crate::package::{file_name, pack, packaged};
use crate::resources::{fingerprint, live_microvms, terminate};
use crate::service::{Artifact, Sandbox};
use crate::{Deployed, Say, Service, Stack};

#[derive(Default)]
pub struct DeployOptions {
    /// Builds even what has not changed.
    pub force: bool,
    /// Takes the zips from there.
    pub package: Option<PathBuf>,
    /// Shows the builds' logs.
    pub verbose: bool,
}

/// What one sandbox needs done.
struct Plan {
    sandbox: Sandbox,
    record: Deployed,
    build: Option<(BuildSpec, Option<(String, Object)>)>,
}

pub async fn deploy(
    client: &Client,
    service: &mut Service,
    options: &DeployOptions,
    say: Say,
) -> Result<Stack> {
    let started = Instant::now();
    let (account, known) = tokio::try_join!(
        async { Ok(client.account().await?) },
        Stack::find(client, &service.stack)
    )?;
    let (block, pruning) = (service.block(account, None)?, service.pruning()?);
    say(&format!(
        "Deploying \"{}\" to stage \"{}\" ({})",
        service.name, service.stage, service.region
    ));
    block.notices.iter().for_each(|notice| say(notice));
    let before =
        known.unwrap_or(Stack { name: service.stack.clone(), sandboxes: Default::default() });

    let (mut stack, mut plans) = (before.clone(), Vec::new());
    for sandbox in block.sandboxes {
        let (name, record) =
            (sandbox.name.clone(), sandbox.record(client, account, service.prefix()?));
        let plan = Plan::new(client, sandbox, record, &before, options)
            .await
            .with_context(|| format!("sandboxes.{name}"))?;
        stack.sandboxes.insert(name, plan.record.clone());
        plans.push(plan);
    }
    let is_in_file = |name: &String| plans.iter().any(|plan| plan.sandbox.name == *name);
    let dropped: Vec<_> =
        stack.sandboxes.keys().filter(|name| !is_in_file(name)).cloned().collect();
    if stack == before && dropped.is_empty() && plans.iter().all(Plan::is_done) {
        say(&format!(
            "No changes to deploy. Deployment skipped. ({}s)",
            started.elapsed().as_secs()
        ));
        return Ok(stack);
    }

    stack.save(client).await?;
    let outcomes = futures::future::join_all(
        plans.iter_mut().map(|plan| plan.carry_out(client, options.verbose, say)),
    )
    .await;
    let mut failures = Vec::new();
    for (Plan { sandbox, record, .. }, outcome) in plans.into_iter().zip(outcomes) {
        failures
            .extend(outcome.err().map(|error| format!("sandboxes.{}: {error:#}", sandbox.name)));
        stack.sandboxes.insert(sandbox.name, record);
    }
    stack.save(client).await?;
    ensure!(failures.is_empty(), failures.join("\n"));

    retire(client, &mut stack, &dropped, say).await?;
    if let (Some(number), true) = pruning {
        crate::prune::trim(client, &stack, None, number, false, say).await?;
    }
    say(&format!("✔ Service deployed to stack {} ({}s)", stack.name, started.elapsed().as_secs()));
    Ok(stack)
}

pub async fn remove(client: &Client, service: &Service, say: Say) -> Result<()> {
    let (started, mut stack) = (Instant::now(), Stack::get(client, &service.stack).await?);
    say(&format!(
        "Removing \"{}\" from stage \"{}\" ({})",
        service.name, service.stage, service.region
    ));
    for (name, deployed) in std::mem::take(&mut stack.sandboxes) {
        let live = live_microvms(client, &deployed.image).await?;
        if !live.is_empty() {
            let ids: Vec<_> = live.iter().map(|(id, _)| id.to_string()).collect();
            say(&format!("Terminating {} live MicroVMs of {name}: {}", live.len(), ids.join(" ")));
            terminate(client, &live).await?;
        }
        deployed.delete(client).await?;
    }
    stack.save(client).await?;
    say(&format!(
        "Service {} has been successfully removed ({}s)",
        service.name,
        started.elapsed().as_secs()
    ));
    Ok(())
}

/// Deletes the sandboxes that have left the file. A deploy never ends a microVM, so those that have
/// one wait for a later deploy.
async fn retire(client: &Client, stack: &mut Stack, names: &[String], say: Say) -> Result<()> {
    for name in names {
        match live_microvms(client, &stack.sandboxes[name].image).await?.len() {
            0 => {
                stack.sandboxes[name].delete(client).await?;
                stack.sandboxes.remove(name);
                stack.save(client).await?;
            }
            count => {
                say(&format!("{name} has left the file, and is kept for its {count} live MicroVMs"))
            }
        }
    }
    Ok(())
}

impl Plan {
    async fn new(
        client: &Client,
        sandbox: Sandbox,
        mut record: Deployed,
        stack: &Stack,
        options: &DeployOptions,
    ) -> Result<Self> {
        let image = if_present(client.image(&sandbox.image).await)?;
        match (
            stack
                .sandboxes
                .iter()
                .find(|(name, it)| **name == sandbox.name || it.image == sandbox.image),
            &image,
        ) {
            (Some((name, known)), _) if *name != sandbox.name || known.image != sandbox.image => {
                bail!(
                    "the stack has it as {name}, with the image {}. Run `hearth remove` under the old names first",
                    known.image
                )
            }
            (Some((_, known)), Some(_)) => {
                (record.built, record.applied) = (known.built.clone(), known.applied.clone())
            }
            (None, Some(_)) => bail!("the image {} exists, and is not this stack's", sandbox.image),
            (_, None) => {}
        }
        let (uri, zip) = match &sandbox.artifact {
            Artifact::Uri(uri) => (uri.clone(), None),
            Artifact::Folder(selection) => {
                let zip = options
                    .package
                    .as_ref()
                    .map_or_else(|| pack(selection), |dir| packaged(dir, &sandbox.name))?;
                let key = format!("{}/{}", record.prefix, file_name(&sandbox.name, &zip));
                (Client::object_uri(&key), Some((key, zip)))
            }
        };
        let spec = sandbox.spec(client, uri);
        let serving =
            image.and_then(|it| it.latest_active_image_version).zip(Some(fingerprint(&spec)?));
        let is_built = serving.is_some() && serving == record.built && !options.force;
        record.applied = record
            .applied
            .filter(|applied| !options.force && sandbox.settings().is_ok_and(|it| it == *applied));
        Ok(Self { sandbox, record, build: (!is_built).then_some((spec, zip)) })
    }

    fn is_done(&self) -> bool {
        self.build.is_none() && self.record.applied.is_some()
    }

    async fn carry_out(&mut self, client: &Client, verbose: bool, say: Say) -> Result<()> {
        let Self { sandbox, record, build } = self;
        if let Some((spec, zip)) = build.take() {
            let inputs = fingerprint(&spec)?;
            // One that an interrupted deploy left would be in the way, and is outdated now.
            if_present(client.cancel_builds(&sandbox.image).await)?;
            let version = sandbox.start_build(client, spec, zip).await?;
            let mut log = client.build_log(&sandbox.image, version);
            while verbose
                && sandbox.logs.is_some()
                && let Some(lines) = log.next(true).await?
            {
                lines.iter().for_each(|line| say(&format!("{}: {}", sandbox.name, line.text)));
            }
            client.built(&sandbox.image, version).await?;
            record.built = Some((version, inputs));
        }
        if record.applied.is_none() {
            sandbox.apply(client, record).await?;
            record.applied = Some(sandbox.settings()?);
        }
        Ok(())
    }
}
