//! Commands. Each has one transcript of its output and error, in which an offset counts both.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use strum::{EnumString, VariantArray};

use super::Fault;
use crate::guest::ExitCode;
use crate::{CommandId, Secret, SecretBytes, Timestamp};

/// What is left out is as the app has it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Exec {
    /// The program and its arguments. No shell reads them.
    pub command: Vec<String>,
    pub environment: BTreeMap<String, Secret>,
    pub directory: Option<String>,
    /// `user[:group]`, each a name or a number.
    pub user: Option<String>,
    /// Time in a suspend does not count.
    pub timeout_seconds: Option<f64>,
    /// Keeps standard input open to be written to. A terminal's always is.
    pub stdin: bool,
    pub terminal: Option<TerminalSize>,
    /// Its output never waits for a reader.
    pub background: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct TerminalSize {
    pub columns: u16,
    pub rows: u16,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Command {
    pub command_id: CommandId,
    pub pid: u32,
    /// Cut short if it is long.
    pub command: Vec<String>,
    pub started_at: Timestamp,
    pub has_terminal: bool,
    pub has_stdin: bool,
    /// The offset after its last output so far.
    pub output_bytes: u64,
    pub exit: Option<Exit>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Commands {
    pub commands: Vec<Command>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Exit {
    pub code: ExitCode,
    /// The number of the one that ended it.
    pub signal: Option<i32>,
    pub timed_out: bool,
    /// A process that it left still holds its output. What that writes can be read later.
    pub output_continues: bool,
}

/// One line of a stream of output. `next` is the offset at which to take the stream up again.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "camelCase")]
pub enum CommandEvent {
    /// Always the first.
    Attached(Command),
    Stdout {
        data: SecretBytes,
        next: u64,
    },
    Stderr {
        data: SecretBytes,
        next: u64,
    },
    /// That many bytes were no longer kept.
    Dropped {
        bytes: u64,
        next: u64,
    },
    /// This or the next is the last.
    Exit(Exit),
    Error(Fault),
}

/// With its number on Linux.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, EnumString, VariantArray)]
#[serde(rename_all = "UPPERCASE")]
#[strum(ascii_case_insensitive)]
pub enum Signal {
    Hup = 1,
    Int = 2,
    Quit = 3,
    Abrt = 6,
    Kill = 9,
    Usr1 = 10,
    Segv = 11,
    Usr2 = 12,
    Pipe = 13,
    Alrm = 14,
    Term = 15,
    Cont = 18,
    Stop = 19,
    Tstp = 20,
    Winch = 28,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SendSignal {
    pub signal: Signal,
}

/// The query of a write to standard input.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct InputOptions {
    /// A request that repeats this and its body writes only what the first did not.
    pub key: Option<String>,
    /// Ends the input after the body.
    pub close: bool,
}
