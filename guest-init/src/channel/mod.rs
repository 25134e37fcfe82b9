//! Dials the host and serves its streams; after each freeze and each snapshot, dials again.

mod calls;
mod link;
mod streams;

use std::io;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use hearth_protocol::guest::{CONNECTION_WINDOW, MAX_FRAME, STREAM_WINDOW};
use socket2::Socket;
use tokio::task::{JoinSet, LocalSet};

use self::link::Link;
use crate::guest::Guest;

const FIRST_RETRY: Duration = Duration::from_millis(1);
const LAST_RETRY: Duration = Duration::from_millis(250);

pub(crate) fn serve_forever(guest: &Rc<Guest>) -> Result<()> {
    let mut retry = FIRST_RETRY;
    loop {
        // Each link gets a runtime of its own, so that no epoll set with a past is in a snapshot.
        // On a restore, gVisor before April 2026 can revive an entry that was removed from one,
        // and tokio would follow that to freed memory.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let socket = link::await_host(&guest.platform);
        LocalSet::new().block_on(&runtime, async {
            let session = async {
                if let Ok(socket) = socket {
                    retry = FIRST_RETRY;
                    let _ = serve(socket, guest).await;
                } else {
                    tokio::time::sleep(retry).await;
                    retry = LAST_RETRY.min(retry * 2);
                }
            };
            tokio::select! {
                () = session => Ok(()),
                error = guest.tend() => Err(error),
            }
        })?;
        runtime.shutdown_background();
    }
}

async fn serve(socket: Socket, guest: &Rc<Guest>) -> io::Result<()> {
    let mut connection = h2::server::Builder::new()
        .initial_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_frame_size(MAX_FRAME)
        // These two limits guard a server against its clients, and ours is the host.
        .max_pending_accept_reset_streams(usize::MAX)
        .max_local_error_reset_streams(None)
        .handshake(Link::new(socket, &guest.platform)?)
        .await
        .map_err(io::Error::other)?;
    let mut tasks = JoinSet::new();
    loop {
        tokio::select! {
            accepted = connection.accept() => {
                let Some(Ok((request, respond))) = accepted else { break };
                tasks.spawn_local(streams::serve(Rc::clone(guest), request, respond));
            }
            Some(_) = tasks.join_next() => {}
            () = guest.frozen.notified() => break,
        }
    }
    // Dropping the tasks closes the app's side of every tunnel.
    Ok(())
}
