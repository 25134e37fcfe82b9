//! What a deploy has to do for one sandbox, and doing it.

use anyhow::{Result, bail};
use hearth_client::{Client, Object, if_present};
use hearth_protocol::api::BuildSpec;

use crate::package::{file_name, pack, packaged};
use crate::resources::fingerprint;
use crate::service::{Artifact, Sandbox};
use crate::{DeployOptions, Deployed, Say, Stack};

pub(crate) struct Plan {
    pub(crate) sandbox: Sandbox,
    pub(crate) record: Deployed,
    build: Option<(BuildSpec, Option<(String, Object)>)>,
}

impl Plan {
    pub(crate) async fn new(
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

    pub(crate) fn is_done(&self, stack: &Stack) -> bool {
        let is_recorded = stack.sandboxes.get(&self.sandbox.name) == Some(&self.record);
        is_recorded && self.build.is_none() && self.record.applied.is_some()
    }

    pub(crate) async fn carry_out(
        &mut self,
        client: &Client,
        verbose: bool,
        say: Say,
    ) -> Result<()> {
        let Self { sandbox, record, build } = self;
        if let Some((spec, zip)) = build.take() {
            let inputs = fingerprint(&spec)?;
            // One that an interrupted deploy left would be in the way, and is outdated now.
            if_present(client.cancel_builds(&sandbox.image).await)?;
            let version = sandbox.start_build(client, spec, zip).await?;
            if verbose && sandbox.logs.is_some() {
                let log = client.build_log(&sandbox.image, version);
                log.follow(|line| say(&format!("{}: {line}", sandbox.name))).await?;
            }
            sandbox
                .finish_build(client, version, Some(&*record).filter(|it| it.applied.is_none()))
                .await?;
            record.built = Some((version, inputs));
        } else if record.applied.is_none() {
            sandbox.apply(client, record).await?;
        }
        record.applied = Some(sandbox.settings()?);
        Ok(())
    }
}
