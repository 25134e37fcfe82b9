//! MicroVMs.

use hearth_protocol::api::{
    AWS_PREFIX, AuthToken, CreateAuthToken, CreateShellToken, Empty, HEARTH_PREFIX, Microvm,
    MicrovmState, MicrovmSummary, RunMicrovm,
};
use hearth_protocol::host::Change;
use hearth_protocol::{ImageName, MicrovmId};
use reqwest::Method;

use crate::transport::NOTHING;
use crate::{Client, Error, Result, poll};

impl Client {
    /// Like AWS's `RunMicrovm`, but the idle time may be as short as a second.
    pub async fn run(&self, launch: &RunMicrovm) -> Result<Microvm> {
        self.call(Method::POST, &format!("{HEARTH_PREFIX}/microvms"), Some(launch)).await
    }

    pub async fn microvm(&self, id: MicrovmId) -> Result<Microvm> {
        self.call(Method::GET, &microvm_path(id), NOTHING).await
    }

    /// All of them, newest first.
    pub async fn microvms(&self) -> Result<Vec<MicrovmSummary>> {
        self.list("microvms", "").await
    }

    pub async fn microvms_of(&self, image: &ImageName) -> Result<Vec<MicrovmSummary>> {
        self.list("microvms", &format!("&imageIdentifier={image}")).await
    }

    /// Returns when the change is accepted, which is before it is done.
    pub async fn change(&self, id: MicrovmId, change: Change) -> Result<()> {
        let (method, suffix) = match change {
            Change::Suspend => (Method::POST, "/suspend"),
            Change::Resume => (Method::POST, "/resume"),
            Change::Terminate => (Method::DELETE, ""),
        };
        self.call(method, &(microvm_path(id) + suffix), NOTHING).await.map(|Empty {}| ())
    }

    /// Returns when the change is done.
    pub async fn change_and_wait(&self, id: MicrovmId, change: Change) -> Result<()> {
        let path = format!("{HEARTH_PREFIX}/microvms/{id}/{change}");
        self.call(Method::POST, &path, NOTHING).await.map(|Empty {}| ())
    }

    /// Waits for any of `states`. Fails if the microVM ends instead.
    pub async fn wait_for(&self, id: MicrovmId, states: &[MicrovmState]) -> Result<Microvm> {
        poll(|| async {
            let microvm = self.microvm(id).await?;
            match microvm.summary.state {
                state if states.contains(&state) => Ok(Some(microvm)),
                MicrovmState::Terminated => {
                    Err(Error::Ended { id, reason: microvm.state_reason.unwrap_or_default() })
                }
                _ => Ok(None),
            }
        })
        .await
    }

    pub async fn auth_token(&self, id: MicrovmId, request: &CreateAuthToken) -> Result<AuthToken> {
        self.call(Method::POST, &(microvm_path(id) + "/auth-token"), Some(request)).await
    }

    pub async fn shell_token(
        &self,
        id: MicrovmId,
        expiration_in_minutes: u32,
    ) -> Result<AuthToken> {
        let request = CreateShellToken { expiration_in_minutes };
        self.call(Method::POST, &(microvm_path(id) + "/shell-auth-token"), Some(&request)).await
    }
}

fn microvm_path(id: MicrovmId) -> String {
    format!("{AWS_PREFIX}/microvms/{id}")
}
