//! What the host can ask of guest-init.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::work::*;
use super::{Furnish, Shield, User};
use crate::Secret;
use crate::inside::{Command, Commands, FileInfo, Move, Usage};

pub trait Call: Serialize + DeserializeOwned {
    const PATH: &'static str;
    type Reply: Serialize + DeserializeOwned;
}

macro_rules! calls {
    ($($path:literal: $call:ident -> $reply:ty,)*) => {$(
        impl Call for $call {
            const PATH: &'static str = $path;
            type Reply = $reply;
        }
    )*};
}

calls! {
    "/shield": Shield -> (),
    "/furnish": Furnish -> (),
    "/start": Start -> (),
    "/settle": Settle -> (),
    "/wait": Wait -> Ending,
    "/tail": Tail -> String,
    "/output": ReadOutput -> Output,
    "/resize": Resize -> (),
    "/freeze": Freeze -> (),
    "/thaw": Thaw -> HasApp,
    "/do-without": DoWithout -> (),
    "/halt": Halt -> (),
    "/password": Password -> Secret,
    "/pulse": Pulse -> SystemTime,
    "/clock": AdjustClock -> (),
    "/measure": Measure -> Usage,
    "/commands/start": StartCommand -> Command,
    "/commands/list": ListCommands -> Commands,
    "/commands/follow": Follow -> Command,
    "/commands/input": WriteInput -> (),
    "/commands/signal": SignalCommand -> (),
    "/commands/resize": ResizeCommand -> (),
    "/files/stat": Stat -> FileInfo,
    "/files/download": Download -> Option<u64>,
    "/files/upload": Upload -> FileInfo,
    "/files/directory": MakeDirectory -> FileInfo,
    "/files/move": Move -> (),
    "/files/remove": Remove -> (),
    "/files/watch": Watch -> (),
}

/// Starts the guest's main process. When that ends, so do all the others.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Start {
    pub process: Process,
    pub role: Role,
    /// With their threads, and those of all commands.
    pub most_processes: u32,
    /// What guest-init knows and the app does not, for a host that must tell the two apart.
    pub password: Secret,
}

/// The one that came with the [`Start`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Password;

/// Shows that the guest is alive, and gives its time.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pulse;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AdjustClock {
    pub micros: i64,
}

/// In place of a [`Start`] that has failed. Commands and files then work as if the app ran.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DoWithout(pub Start);

/// `false` after a [`DoWithout`].
pub type HasApp = bool;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    App(Capabilities),
    /// What it writes becomes a layer, so guest-init itself must write nothing.
    BuildStep,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Capabilities {
    /// As in a container with Docker's defaults.
    Usual,
    /// Root's own, over the guest.
    All,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pub argv: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub workdir: String,
    pub user: User,
}

/// Returns once the app listens on a TCP port or goes quiet, after ten seconds at most.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settle;

/// Returns when the main process has ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Wait;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Ending {
    pub code: ExitCode,
    /// Whether the guest's own kernel killed it for want of memory.
    pub ran_out_of_memory: bool,
}

impl Ending {
    /// The code of a process that SIGKILL has ended. A shell passes it on as its own.
    pub const KILLED: ExitCode = 137;
}

/// As a shell gives it: 128 plus the number for death by a signal.
pub type ExitCode = i32;

/// The end of the main process's output.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tail;

/// Whole lines of the main process's output, from the byte `from` on. What is before is forgotten.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadOutput {
    pub from: u64,
    /// Waits until there is a line. Without it, a line that is not finished counts too.
    pub wait: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Output {
    pub text: String,
    /// The `from` of the next call.
    pub next: u64,
    /// How many bytes before `text` were lost because nobody read them in time.
    pub dropped: u64,
}

/// Sets the size of an open shell's terminal.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Resize {
    pub shell: String,
    pub columns: u16,
    pub rows: u16,
}

/// Stops every process but guest-init, ahead of a snapshot. On success guest-init hangs up, perhaps
/// before its reply, and dials again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Freeze {
    /// Also write the page cache back, so that the snapshot's clones need not each do it.
    pub flush: bool,
}

/// Sets the clock, the entropy and the identity, and only then lets processes run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Thaw {
    pub now: SystemTime,
    pub entropy: [u8; 32],
    /// `None` keeps the one that the guest has.
    pub identity: Option<Identity>,
    /// For a guest that is only loaded to have its files read.
    pub keep_frozen: bool,
}

/// Asks every process but guest-init to end, and kills those that have not in `grace`. The guest
/// then holds nothing but its files, and takes a new [`Start`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Halt {
    pub grace: Duration,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Measure;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Identity {
    pub hostname: String,
    pub machine_id: String,
    pub boot_id: String,
}
