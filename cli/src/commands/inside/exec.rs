//! `hearth exec` and `hearth attach`: their flags, and the command that those describe.

use std::io::{self, IsTerminal};

use anyhow::Result;
use hearth_client::Client;
use hearth_protocol::inside::{Exec, Exit, TerminalSize};
use hearth_protocol::{CommandId, MicrovmRef, Secret};
use rustix::fs::FileType;

use super::attach::{Session, Signals};
use crate::commands::variable;
use crate::{keyboard, terminal};

const USUAL_SIZE: TerminalSize = TerminalSize { columns: 80, rows: 24 };

#[derive(clap::Args)]
pub(crate) struct Args {
    id: MicrovmRef,
    /// The program and its arguments. No shell reads them
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<String>,
    /// A variable; may be repeated. A bare NAME takes its value from here
    #[arg(long, short, value_name = "NAME[=VALUE]", value_parser = variable)]
    env: Vec<(String, Secret)>,
    /// The folder to run it in [default: the app's]
    #[arg(long, short, value_name = "FOLDER")]
    workdir: Option<String>,
    /// USER[:GROUP] [default: the app's]
    #[arg(long, short)]
    user: Option<String>,
    /// Kill it after this long, and exit with 124
    #[arg(long, value_name = "SECONDS")]
    timeout: Option<f64>,
    /// Give it a terminal
    #[arg(long, short)]
    tty: bool,
    /// Give it standard input even from a terminal. From a pipe or a file, it gets that anyway
    #[arg(long, short)]
    interactive: bool,
    /// Give it no standard input
    #[arg(long, short, conflicts_with_all = ["interactive", "tty"])]
    no_stdin: bool,
    /// Leave it running in the background, and print its ID. It gets no input from here; with -i,
    /// `hearth attach -i` can give it some
    #[arg(long, short)]
    detach: bool,
}

#[derive(clap::Args)]
pub(crate) struct AttachArgs {
    id: MicrovmRef,
    command: CommandId,
    /// The offset in its output and error to begin at
    #[arg(long, default_value_t = 0, value_name = "BYTES")]
    from: u64,
    /// Give it standard input too. Its end here ends the command's
    #[arg(long, short)]
    interactive: bool,
}

/// `None` if the command is left running.
pub(super) async fn run(client: &Client, args: Args) -> Result<Option<Exit>> {
    let inside = client.inside(args.id).await?;
    // A terminal is not read unasked, and `/dev/null` need not be.
    let is_device = |it: rustix::fs::Stat| FileType::from_raw_mode(it.st_mode).is_char_device();
    let is_fed =
        !args.no_stdin && !args.detach && !rustix::fs::fstat(io::stdin()).map_or(true, is_device);
    let exec = Exec {
        command: args.command,
        environment: args.env.into_iter().collect(),
        directory: args.workdir,
        user: args.user,
        timeout_seconds: args.timeout,
        stdin: args.interactive || args.tty || is_fed,
        terminal: args.tty.then(|| keyboard::window_size().unwrap_or(USUAL_SIZE)),
        background: args.detach,
    };
    if args.detach {
        terminal::print(inside.start(&exec).await?.command_id)?;
        return Ok(None);
    }
    let following = inside.exec(&exec).await?;
    let session =
        Session { inside, has_input: exec.stdin, is_raw: args.tty, signals: Signals::PassedOn };
    session.follow(following).await.map(Some)
}

pub(super) async fn attach(client: &Client, args: AttachArgs) -> Result<Option<Exit>> {
    let inside = client.inside(args.id).await?;
    let following = inside.attach(args.command, args.from).await?;
    let is_raw = args.interactive && following.command.has_terminal && io::stdin().is_terminal();
    let session = Session { inside, has_input: args.interactive, is_raw, signals: Signals::Ours };
    session.follow(following).await.map(Some)
}
