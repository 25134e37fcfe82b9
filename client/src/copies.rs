//! Forks, checkpoints and commits.

use std::io;

use hearth_protocol::api::{
    Children, Commit, Details, Fork, RollBack, StartedBuild, TakeCheckpoint,
};
use hearth_protocol::{ImageName, ImageVersion, MicrovmRef};
use reqwest::Method;

use crate::microvms::own_path;
use crate::transport::{NOTHING, escape};
use crate::{Client, Result};

impl Client {
    /// Requests to the children wait until they run.
    pub async fn fork(&self, microvm: impl Into<MicrovmRef>, fork: &Fork) -> Result<Vec<Details>> {
        let Children { children } =
            self.call(Method::POST, &own_path(microvm, "/fork"), Some(fork)).await?;
        Ok(children)
    }

    pub async fn checkpoint(
        &self,
        microvm: impl Into<MicrovmRef>,
        wanted: &TakeCheckpoint,
    ) -> Result<Details> {
        self.call(Method::POST, &own_path(microvm, "/checkpoints"), Some(wanted)).await
    }

    pub async fn delete_checkpoint(
        &self,
        microvm: impl Into<MicrovmRef>,
        name: &str,
    ) -> Result<Details> {
        // In a URL it would stand for the microVM itself.
        if name == ".." {
            return Err(io::Error::other("no checkpoint can be named \"..\"").into());
        }
        self.call(
            Method::DELETE,
            &own_path(microvm, &format!("/checkpoints/{}", escape(name))),
            NOTHING,
        )
        .await
    }

    /// Without a name, to the newest.
    pub async fn roll_back(
        &self,
        microvm: impl Into<MicrovmRef>,
        checkpoint: Option<String>,
    ) -> Result<Details> {
        self.call(Method::POST, &own_path(microvm, "/rollback"), Some(&RollBack { checkpoint }))
            .await
    }

    /// Returns when the microVM's files are taken. The new version is still to be built.
    pub async fn commit(
        &self,
        microvm: impl Into<MicrovmRef>,
        image: &ImageName,
    ) -> Result<ImageVersion> {
        let commit = Commit { image_identifier: image.to_string() };
        let started: StartedBuild =
            self.call(Method::POST, &own_path(microvm, "/commit"), Some(&commit)).await?;
        Ok(started.image_version)
    }
}
