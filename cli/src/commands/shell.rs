//! `hearth shell`. As with ssh, the guest's output drives the terminal as it is.

use std::io::{self, Read, Write};

use anyhow::{Context, Result};
use futures::{SinkExt, StreamExt};
use hearth_client::Client;
use hearth_protocol::MicrovmId;
use hearth_protocol::token::ShellMessage;
use rustix::termios::{self, OptionalActions, Termios};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio_tungstenite::tungstenite::Message;

#[derive(clap::Args)]
pub(crate) struct Args {
    id: MicrovmId,
}

pub(crate) async fn run(client: &Client, args: Args) -> Result<()> {
    let (mut to_shell, mut from_shell) =
        client.shell(&client.microvm(args.id).await?).await?.split();
    let _raw = RawMode::enter()?;
    let (mut keys, mut resizes) = (read_keys(), signal(SignalKind::window_change())?);

    let typing = async {
        let mut next = window_size();
        loop {
            if let Some(message) = next {
                to_shell.send(message).await?;
            }
            next = tokio::select! {
                Some(typed) = keys.recv() => Some(Message::binary(typed)),
                _ = resizes.recv() => window_size(),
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

/// On a thread of its own, since a read of standard input cannot be called off.
fn read_keys() -> mpsc::Receiver<Vec<u8>> {
    let (send, keys) = mpsc::channel(1);
    std::thread::spawn(move || {
        let mut chunk = [0; 4096];
        while let Ok(length @ 1..) = io::stdin().read(&mut chunk) {
            send.blocking_send(chunk[..length].to_vec()).ok()?;
        }
        // A Ctrl-D would be lost if it came while a command ran.
        send.blocking_send(b"\nexit\n".to_vec()).ok()
    });
    keys
}

fn window_size() -> Option<Message> {
    let size = termios::tcgetwinsize(io::stdout()).ok()?;
    serde_json::to_string(&ShellMessage::Resize { cols: size.ws_col, rows: size.ws_row })
        .ok()
        .map(Message::text)
}

/// Puts the terminal back as it was when dropped.
struct RawMode(Termios);

impl RawMode {
    /// `None` if standard input is no terminal.
    fn enter() -> io::Result<Option<Self>> {
        let Ok(before) = termios::tcgetattr(io::stdin()) else { return Ok(None) };
        let mut raw = before.clone();
        raw.make_raw();
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        Ok(Some(Self(before)))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Drain, &self.0);
    }
}
