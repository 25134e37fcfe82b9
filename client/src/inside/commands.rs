//! Commands. Their input and output go on across restarts of the server.

use bytes::Bytes;
use hearth_protocol::CommandId;
use hearth_protocol::api::Empty;
use hearth_protocol::inside::{
    Command, CommandEvent, Commands, Exec, FaultCode, InputOptions, SendSignal, Signal,
    TerminalSize,
};
use reqwest::{Method, RequestBuilder};
use uuid::Uuid;

use super::lines::Lines;
use super::{Inside, answer, patiently, send};
use crate::Result;

/// A place in a command's output.
pub struct Following {
    /// As it was when this was made.
    pub command: Command,
    /// The offset after all that has been read.
    pub offset: u64,
    inside: Inside,
    lines: Lines,
}

impl Inside {
    /// Starts a command, and follows it.
    pub async fn exec(&self, exec: &Exec) -> Result<Following> {
        self.follow(self.request(Method::POST, "/exec", &()).await?.json(exec), 0).await
    }

    pub async fn start(&self, exec: &Exec) -> Result<Command> {
        answer(self.request(Method::POST, "/commands", &()).await?.json(exec)).await
    }

    pub async fn attach(&self, id: CommandId, from: u64) -> Result<Following> {
        let path = format!("/commands/{id}/output");
        self.follow(self.request(Method::GET, &path, &[("from", from)]).await?, from).await
    }

    /// Oldest first.
    pub async fn commands(&self) -> Result<Vec<Command>> {
        let Commands { commands } =
            answer(self.request(Method::GET, "/commands", &()).await?).await?;
        Ok(commands)
    }

    /// Returns when the command has room for all of it.
    pub async fn write_input(&self, id: CommandId, data: Bytes, close: bool) -> Result<()> {
        let (path, options) = (
            format!("/commands/{id}/input"),
            InputOptions { key: Some(Uuid::new_v4().into()), close },
        );
        let write = || async {
            answer(self.request(Method::POST, &path, &options).await?.body(data.clone())).await
        };
        loop {
            match patiently(write).await {
                Err(error) if error.code() == Some(FaultCode::TokenExpired) => {}
                written => return written.map(|Empty {}| ()),
            }
        }
    }

    pub async fn signal(&self, id: CommandId, signal: Signal) -> Result<()> {
        let request = self.request(Method::POST, &format!("/commands/{id}/signal"), &()).await?;
        answer(request.json(&SendSignal { signal })).await.map(|Empty {}| ())
    }

    pub async fn resize(&self, id: CommandId, size: TerminalSize) -> Result<()> {
        let request = self.request(Method::POST, &format!("/commands/{id}/resize"), &()).await?;
        answer(request.json(&size)).await.map(|Empty {}| ())
    }

    async fn follow(&self, request: RequestBuilder, offset: u64) -> Result<Following> {
        let mut lines = Lines::new(send(request).await?);
        let Some(CommandEvent::Attached(command)) = lines.next().await? else {
            return Err(FaultCode::Interrupted.because("The connection was cut.").into());
        };
        Ok(Following { command, offset, inside: self.clone(), lines })
    }
}

impl Following {
    /// Output, word of some that was dropped, or at last the exit.
    pub async fn next(&mut self) -> Result<CommandEvent> {
        loop {
            let Some(event) = self.lines.next().await? else {
                let (inside, id, from) = (&self.inside, self.command.command_id, self.offset);
                self.lines = patiently(|| inside.attach(id, from)).await?.lines;
                continue;
            };
            match event {
                CommandEvent::Error(fault) => return Err(fault.into()),
                CommandEvent::Stdout { next, .. }
                | CommandEvent::Stderr { next, .. }
                | CommandEvent::Dropped { next, .. } => self.offset = next,
                CommandEvent::Attached(_) | CommandEvent::Exit(_) => {}
            }
            return Ok(event);
        }
    }
}
