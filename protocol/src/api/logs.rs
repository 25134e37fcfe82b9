//! Hearth's own way to read the output of one microVM or one build.

use serde::{Deserialize, Serialize};

use crate::Timestamp;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LogPage {
    pub lines: Vec<LogLine>,
    /// The `from` of the next request.
    pub next: u64,
    /// Whether no more lines will ever come.
    pub is_complete: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogLine {
    pub at: Timestamp,
    pub text: String,
}
