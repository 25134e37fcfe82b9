//! `hearth mcp`: microVMs as tools, for a client of the Model Context Protocol on standard I/O.
//!
//! The model has the account's keys behind it. So it sees only the microVMs with [`TAG`].

mod arguments;
mod output;
mod tools;

use anyhow::{Result, ensure};
use hearth_client::{Client, Inside};
use hearth_protocol::api::Details;
use hearth_protocol::{MicrovmId, MicrovmRef};
use rmcp::model::{ContentBlock, IntoContents};
use rmcp::{ServerHandler, ServiceExt, tool_handler};
use serde_json::{Value, json};

const TAG: (&str, &str) = ("mcp", "true");

#[derive(Clone)]
struct Sandboxes {
    client: Client,
}

pub(crate) async fn run(client: &Client) -> Result<()> {
    let sandboxes = Sandboxes { client: client.clone() };
    sandboxes.serve(rmcp::transport::stdio()).await?.waiting().await?;
    Ok(())
}

#[tool_handler(
    name = "hearth",
    instructions = "Sandboxes are isolated Linux machines. Create one from an image, then run commands and edit files in it. \
        An idle one sleeps and wakes by itself, with its memory intact. Take a checkpoint before a risky step, and terminate \
        a sandbox when you are done with it."
)]
impl ServerHandler for Sandboxes {}

impl Sandboxes {
    async fn find(&self, sandbox: &str) -> Result<MicrovmId> {
        let details = self.client.details(sandbox.parse::<MicrovmRef>()?).await?;
        let (key, value) = TAG;
        ensure!(
            details.tags.get(key).is_some_and(|it| it == value),
            "{sandbox} lacks the tag {key}={value}, and so is out of reach"
        );
        Ok(details.id())
    }

    async fn inside(&self, sandbox: &str) -> Result<Inside> {
        Ok(self.client.inside(self.find(sandbox).await?).await?)
    }
}

fn describe(details: &Details) -> Value {
    let checkpoints: Vec<_> = details.checkpoints.iter().map(|it| &it.name).collect();
    json!({
        "sandbox": details.id(),
        "name": details.name,
        "image": crate::terminal::last_part(&details.microvm.summary.image_arn),
        "checkpoints": checkpoints,
        "ends_at": details.deadline.rfc_3339(),
    })
}

/// What a tool gives: text, or else an error that the model is shown.
type Answer = Result<String, Failure>;

struct Failure(anyhow::Error);

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoContents for Failure {
    fn into_contents(self) -> Vec<ContentBlock> {
        format!("{:#}", self.0).into_contents()
    }
}
