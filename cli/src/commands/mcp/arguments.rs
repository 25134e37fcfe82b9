//! What the tools take. A client shows these comments to its model.

use rmcp::schemars::{self, JsonSchema};
use serde::Deserialize;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Create {
    /// The name of an image, from list_images.
    pub(super) image: String,
    /// A name to use in place of its ID.
    pub(super) name: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct On<T = Nothing> {
    /// The sandbox's ID or name.
    pub(super) sandbox: String,
    #[serde(flatten)]
    pub(super) rest: T,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Nothing {}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Run {
    /// A line for /bin/sh.
    pub(super) command: String,
    /// The folder to run it in.
    pub(super) directory: Option<String>,
    /// How long to wait for its end; 30 by default. After that it runs on in the background.
    pub(super) wait_seconds: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct ReadOutput {
    pub(super) command_id: String,
    /// The next_offset of the last answer.
    pub(super) offset: Option<u64>,
    /// How long to wait for the command's end; 30 by default.
    pub(super) wait_seconds: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Kill {
    pub(super) command_id: String,
    /// Such as INT or KILL; TERM by default.
    pub(super) signal: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Place {
    /// It begins at the working folder, unless it is absolute.
    pub(super) path: String,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Folder {
    /// The working folder by default.
    pub(super) path: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct WriteFile {
    /// Folders that are missing are made.
    pub(super) path: String,
    pub(super) content: String,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Count {
    /// How many copies; 1 by default.
    pub(super) count: Option<u32>,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Named {
    /// The checkpoint's name: letters, digits, '.', '-' and '_'.
    pub(super) name: String,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct Page {
    /// The port on which a server listens in the sandbox.
    pub(super) port: u16,
    /// The page to open; / by default.
    pub(super) path: Option<String>,
}
