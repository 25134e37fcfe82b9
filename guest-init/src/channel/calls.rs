//! Reads a call from its stream, has it carried out, and replies.

use std::time::SystemTime;

use anyhow::{Context, Result, bail, ensure};
use hearth_protocol::guest::{
    AdjustClock, Call, DoWithout, Download, Follow, Freeze, Furnish, Halt, ListCommands,
    MakeDirectory, Measure, Password, Pulse, ReadOutput, Remove, Resize, ResizeCommand, Settle,
    Shield, SignalCommand, Start, StartCommand, Stat, Stream, Tail, Thaw, Upload, Wait, Watch,
    WriteInput, json_line,
};
use hearth_protocol::inside::{FaultCode, Move};
use tokio::io::{self, AsyncReadExt, AsyncWriteExt, WriteHalf};

use crate::files::{self, Watcher};
use crate::guest::Guest;
use crate::{fault, usage};

pub(super) async fn serve(guest: &Guest, path: &str, mut stream: Stream) -> Result<()> {
    let line = stream.next_line().await?.context("the call is missing")?;
    let (ask, commands) = (Asked { line, stream }, &guest.commands);
    match path {
        Shield::PATH => ask.answer(async |call: Shield| guest.shield(&call)).await,
        Furnish::PATH => ask.answer(async |call: Furnish| guest.furnish(call)).await,
        Start::PATH => ask.answer(async |call: Start| guest.start(call, true)).await,
        DoWithout::PATH => ask.answer(async |DoWithout(it)| guest.start(it, false)).await,
        Settle::PATH => ask.answer(async |Settle| guest.settle().await).await,
        Wait::PATH => ask.answer(async |Wait| Ok(guest.app()?.wait().await)).await,
        Tail::PATH => ask.answer(async |Tail| Ok(guest.app()?.tail())).await,
        ReadOutput::PATH => {
            ask.answer(async |it: ReadOutput| Ok(guest.app()?.read_output(it).await)).await
        }
        Resize::PATH => ask.answer(async |call: Resize| guest.shells.resize(call)).await,
        Freeze::PATH => ask.answer(async |call: Freeze| guest.freeze(call).await).await,
        Thaw::PATH => ask.answer(async |call: Thaw| guest.thaw(call)).await,
        Halt::PATH => ask.answer(async |call: Halt| guest.halt(call).await).await,
        Measure::PATH => ask.answer(async |Measure| usage::measure()).await,
        Password::PATH => ask.answer(async |Password| Ok(guest.app()?.password.clone())).await,
        Pulse::PATH => ask.answer(async |Pulse| Ok(SystemTime::now())).await,
        AdjustClock::PATH => ask.answer(async |call: AdjustClock| guest.adjust_clock(call)).await,

        StartCommand::PATH => {
            ask.answer(async |it: StartCommand| {
                commands.start(it, &*guest.running_app()?, &guest.freezer)
            })
            .await
        }
        ListCommands::PATH => ask.answer(async |ListCommands| Ok(commands.list())).await,
        WriteInput::PATH => {
            ask.answer(async |it: WriteInput| commands.find(it.id)?.write_input(it).await).await
        }
        SignalCommand::PATH => {
            ask.answer(async |SignalCommand(id, it)| commands.find(id).map(|to| to.signal(it)))
                .await
        }
        ResizeCommand::PATH => {
            ask.answer(async |ResizeCommand(id, size)| commands.find(id)?.resize(size)).await
        }
        Follow::PATH => follow(guest, ask).await,

        Stat::PATH => {
            ask.answer(async |Stat(it)| Ok(files::describe(&guest.app()?.locate(&it.path)?)?)).await
        }
        MakeDirectory::PATH => {
            ask.answer(async |MakeDirectory(it)| files::make_directory(&*guest.app()?, &it)).await
        }
        Move::PATH => ask.answer(async |it: Move| files::rename(&*guest.app()?, it).await).await,
        Remove::PATH => {
            ask.answer(async |Remove(it)| files::remove(&*guest.app()?, it).await).await
        }
        Download::PATH => {
            let app = guest.app()?;
            let open = |it: Download| files::download(&app, &it).map(|it| (it.length(), it));
            let (outgoing, stream) = ask.begin(open).await?;
            outgoing.send(stream).await
        }
        Upload::PATH => {
            let (stream, outcome) = files::upload(&*guest.app()?, ask.call()?, ask.stream).await?;
            finish::<Upload>(stream, outcome)
        }
        Watch::PATH => {
            let open = |Watch(extent)| Ok(((), Watcher::new(&*guest.app()?, &extent)?));
            let (watcher, stream) = ask.begin(open).await?;
            while_heard(stream, async |out| watcher.report(out).await).await
        }
        _ => bail!("{path} is unknown"),
    }
}

async fn follow(guest: &Guest, ask: Asked) -> Result<()> {
    let find = |Follow { id, from }| {
        let command = guest.commands.find(id)?;
        let summary = command.describe();
        let beyond =
            format!("The offset {from} is beyond the output's {} bytes.", summary.output_bytes);
        ensure!(from <= summary.output_bytes, FaultCode::BadRequest.because(beyond));
        Ok((summary, (command, from)))
    };
    let ((command, from), stream) = ask.begin(find).await?;
    while_heard(stream, async |out| command.follow(from, out).await).await
}

struct Asked {
    line: Vec<u8>,
    stream: Stream,
}

impl Asked {
    fn call<C: Call>(&self) -> Result<C> {
        Ok(serde_json::from_slice(&self.line)?)
    }

    async fn answer<C: Call>(self, handle: impl AsyncFnOnce(C) -> Result<C::Reply>) -> Result<()> {
        let outcome = handle(self.call()?).await;
        finish::<C>(self.stream, outcome)
    }

    /// For a call whose stream goes on after the reply. `open` gives that, and what is to follow.
    async fn begin<C: Call, T>(
        mut self,
        open: impl FnOnce(C) -> Result<(C::Reply, T)>,
    ) -> Result<(T, Stream)> {
        match open(self.call()?) {
            Ok((reply, rest)) => {
                self.stream.write_all(&json_line(&Ok::<_, ()>(reply))).await?;
                Ok((rest, self.stream))
            }
            Err(error) => {
                finish::<C>(self.stream, Err(error))?;
                bail!("the host has been told why")
            }
        }
    }
}

fn finish<C: Call>(mut stream: Stream, outcome: Result<C::Reply>) -> Result<()> {
    Ok(stream.finish(json_line(&outcome.map_err(fault::of)))?)
}

/// Gives up on `write` when the host leaves, even if there is nothing to write just then.
async fn while_heard(
    stream: Stream,
    write: impl AsyncFnOnce(&mut WriteHalf<Stream>) -> io::Result<()>,
) -> Result<()> {
    let (mut from_host, mut to_host) = io::split(stream);
    tokio::select! {
        written = write(&mut to_host) => written?,
        _ = from_host.read_u8() => return Ok(()),
    }
    Ok(to_host.shutdown().await?)
}
