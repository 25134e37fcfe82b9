//! Starts commands, and carries their input and output.

use bytes::Bytes;
use hearth_protocol::CommandId;
use hearth_protocol::guest::{Follow, StartCommand, WriteInput};
use hearth_protocol::inside::{
    Command, CommandEvent, Exec, Fault, FaultCode, InputOptions, Operation,
};
use serde::Deserialize;
use tokio::time::timeout;
use uuid::Uuid;

use super::lines::{Lines, Resumable};
use super::{Answer, Asked, bad_request, empty};
use crate::guest::CallError;
use crate::lifecycle::Visit;

const LONGEST_KEY: usize = 128;

impl Resumable for Follow {
    fn advance(&mut self, next: u64) {
        self.from = next;
    }

    fn gap() -> Option<Vec<u8>> {
        None
    }
}

pub(super) async fn start(asked: &mut Asked) -> Result<(Visit, Command), Fault> {
    let mut environment = asked.instance(Operation::Exec)?.spec.environment.clone();
    let exec: Exec = asked.json().await?;
    environment.extend(exec.environment);
    let start = StartCommand { id: CommandId::random(), exec: Exec { environment, ..exec } };
    let visit = asked.visit(Operation::Exec).await?;
    let command = visit.pass.channel.call(start).await?;
    Ok((visit, command))
}

pub(super) async fn exec(asked: &mut Asked) -> Answer {
    let (visit, command) = start(asked).await?;
    follow(asked, visit, Follow { id: command.command_id, from: 0 }).await
}

pub(super) async fn attach(asked: &Asked, id: CommandId) -> Answer {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Query {
        #[serde(default)]
        from: u64,
    }
    let Query { from } = asked.query()?;
    follow(asked, asked.visit(Operation::Exec).await?, Follow { id, from }).await
}

/// Who waits for a command keeps its microVM awake, but a terminal that is left open does not.
async fn follow(asked: &Asked, mut visit: Visit, call: Follow) -> Answer {
    let (command, stream) = visit.pass.channel.begin(&call).await?;
    visit.linger(command.has_terminal);
    Ok(Lines { visit, call, stream }.after(&CommandEvent::Attached(command), asked.expires_at))
}

/// A body that never ends must not be a way into the guest for good.
pub(super) async fn input(asked: &mut Asked, id: CommandId) -> Answer {
    let expired = || FaultCode::TokenExpired.because("The token has expired.");
    timeout(asked.expires_at.remaining(), write_input(asked, id)).await.map_err(|_| expired())?
}

async fn write_input(asked: &mut Asked, id: CommandId) -> Answer {
    let InputOptions { key, close } = asked.query()?;
    let key = key.unwrap_or_else(|| Uuid::new_v4().to_string());
    if key.len() > LONGEST_KEY {
        return Err(bad_request(format!("A key may have {LONGEST_KEY} bytes at most.")));
    }
    let (mut visit, mut at) = (asked.visit(Operation::Exec).await?, 0);
    visit.linger(false);
    let mut write = async |data: Bytes, close| {
        let call = WriteInput { id, key: key.clone(), at, data: data.to_vec().into(), close };
        at += data.len() as u64;
        loop {
            match visit.pass.channel.call(call.clone()).await {
                Err(CallError::Cut(_)) => visit.rejoin().await?,
                written => return written.map_err(Fault::from),
            }
        }
    };
    while let Some(data) = asked.next_bytes().await? {
        write(data, false).await?;
    }
    if close {
        write(Bytes::new(), true).await?;
    }
    Ok(empty(()))
}
