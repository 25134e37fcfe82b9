//! `hearth shell`. As with ssh, the guest's output drives the terminal as it is.

use std::io::{self, Write};

use anyhow::{Context, Result};
use futures::{SinkExt, StreamExt};
use hearth_client::Client;
use hearth_protocol::MicrovmRef;
use hearth_protocol::inside::TerminalSize;
use hearth_protocol::token::ShellMessage;
use tokio::signal::unix::{SignalKind, signal};
use tokio_tungstenite::tungstenite::Message;

use crate::keyboard::{self, RawMode};

#[derive(clap::Args)]
pub(crate) struct Args {
    id: MicrovmRef,
}

pub(crate) async fn run(client: &Client, args: Args) -> Result<()> {
    let (mut to_shell, mut from_shell) =
        client.shell(&client.microvm(args.id).await?).await?.split();
    let _raw = RawMode::enter()?;
    let (mut keys, mut resizes) = (keyboard::read_input(), signal(SignalKind::window_change())?);

    let typing = async {
        let (mut next, mut has_keys) = (resize(), true);
        loop {
            if let Some(message) = next {
                to_shell.send(message).await?;
            }
            next = tokio::select! {
                typed = keys.recv(), if has_keys => {
                    has_keys = typed.is_some();
                    // A Ctrl-D would be lost if it came while a command ran.
                    Some(Message::binary(typed.unwrap_or_else(|| b"\nexit\n".into())))
                }
                _ = resizes.recv() => resize(),
            };
        }
    };
    // A failure to type shows on the other side too, after the last output.
    let typing = async {
        let _: Result<()> = typing.await;
        std::future::pending().await
    };
    let showing = async {
        loop {
            match from_shell
                .next()
                .await
                .and_then(Result::ok)
                .context("the connection was cut, by a suspend perhaps")?
            {
                Message::Binary(output) => {
                    io::stdout().write_all(&output).and_then(|()| io::stdout().flush())?
                }
                Message::Close(_) => return Ok(()),
                _ => {}
            }
        }
    };
    tokio::select! {
        shown = showing => shown,
        never = typing => never,
    }
}

fn resize() -> Option<Message> {
    let TerminalSize { columns, rows } = keyboard::window_size()?;
    serde_json::to_string(&ShellMessage::Resize { cols: columns, rows }).ok().map(Message::text)
}
