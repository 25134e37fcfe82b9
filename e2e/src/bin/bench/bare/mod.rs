//! The baseline: the same app on the same kernel and root, restored by hand with nothing of
//! Hearth's in the way. Its network is ready beforehand, and it is asked directly, in plain HTTP.

mod firecracker;
mod gvisor;

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hearth_e2e::setting;
use hearth_vmm_agent::Runtime;

pub(crate) use self::firecracker::Firecracker;
pub(crate) use self::gvisor::Gvisor;

const HOST: &str = "192.0.2.1";
const GUEST: &str = "192.0.2.2";
const POLL: Duration = Duration::from_millis(1);
/// For a guest that has just answered to come to rest.
const QUIET: Duration = Duration::from_millis(300);
const PATIENCE: Duration = Duration::from_secs(120);

/// Each engine's `prepare` starts the app once, and snapshots it when it has answered.
pub(crate) trait Bare {
    /// All that a restore needs but should not be charged for.
    fn get_ready(&mut self) -> Result<()>;

    /// Returns the time from starting the VMM to the app's first byte, and ends the guest.
    fn restore(&mut self) -> Result<Duration>;

    /// Restores a guest, and returns the time that it takes to save it so that another can start
    /// from there while it runs on. Then it ends the guest.
    fn snapshot(&mut self) -> Result<Duration>;
}

pub(crate) fn runtime() -> Runtime {
    let home = PathBuf::from(setting("HEARTH_HOME").unwrap_or("/var/lib/hearth".into()));
    Runtime::new(home.join("runtime"), setting("HEARTH_FIRECRACKER_DIR").ok().map(Into::into))
}

/// Tries every millisecond. Until `is_up`, a packet may be lost, so no attempt is waited for.
fn first_byte(mut is_up: impl FnMut() -> bool) -> Result<()> {
    let (app, started): (SocketAddr, _) = (format!("{GUEST}:8080").parse()?, Instant::now());
    loop {
        let attempt = Instant::now();
        if let Ok(mut stream) =
            TcpStream::connect_timeout(&app, if is_up() { PATIENCE } else { POLL })
        {
            stream.set_read_timeout(Some(PATIENCE))?;
            stream.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
            let mut answer = Vec::new();
            // The body is JSON.
            while !answer.contains(&b'{') {
                let mut chunk = [0; 1024];
                let length = stream.read(&mut chunk)?;
                ensure!(length > 0, "the app hung up");
                answer.extend(&chunk[..length]);
            }
            return Ok(());
        }
        ensure!(started.elapsed() < PATIENCE, "the app never answered");
        std::thread::sleep(POLL.saturating_sub(attempt.elapsed()));
    }
}
