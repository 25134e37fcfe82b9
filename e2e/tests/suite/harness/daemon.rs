//! Servers that a test runs beside Hearth, in the network of the thread that starts them.

use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, Command};
use std::time::Duration;

use hearth_e2e::setting;
use tempfile::NamedTempFile;

/// Dropping it ends the server.
pub(crate) struct Daemon {
    process: Child,
    log: NamedTempFile,
}

impl Daemon {
    /// Returns when it listens on `port`.
    pub(crate) fn start(command: &mut Command, port: u16) -> Self {
        let log = NamedTempFile::new().unwrap();
        let output = || log.as_file().try_clone().unwrap();
        let process = command.stdout(output()).stderr(output()).spawn().unwrap();
        let mut daemon = Self { process, log };
        while TcpStream::connect(("127.0.0.1", port)).is_err() {
            assert_eq!(daemon.process.try_wait().unwrap(), None, "{}", daemon.log());
            std::thread::sleep(Duration::from_millis(20));
        }
        daemon
    }

    /// Serves the files of `dir` over HTTP on port 80.
    pub(crate) fn web(dir: &Path) -> Self {
        let mut busybox = Command::new(setting("HEARTH_TEST_BUSYBOX").unwrap());
        Self::start(busybox.args(["httpd", "-f", "-vv", "-p", "80", "-h"]).arg(dir), 80)
    }

    /// All that it has printed.
    pub(crate) fn log(&self) -> String {
        std::fs::read_to_string(self.log.path()).unwrap()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
