//! The proxy beside nginx, both with TLS and HTTP/1.1, under `wrk` and `curl`.

use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use hearth_client::App;
use hearth_e2e::{is_emulated, output, setting, sh};
use hearth_protocol::token::DEFAULT_PORT;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::Bench;
use crate::apps::{self, Contents};
use crate::bare::{Bare, GUEST};
use crate::machine::settle;
use crate::ours::{Ours, Pool};
use crate::report::Row;
use crate::report::Target::{self, AtLeast, AtMost};

const SOCKETS: usize = 2000;
/// What the server may hold at most, with a stream and with the sockets.
const STREAM_BOUND_MIB: f64 = 64.0;
const SOCKETS_BOUND_MIB: f64 = 256.0;
/// nginx's ports, each with the guest's that it leads to.
const RELAYED: (u16, u16) = (8443, 8081);
const STRAIGHT: (u16, u16) = (8444, 8080);

#[derive(Clone, Copy)]
enum Load {
    Connections(u32),
    Bulk { mib: u32 },
}

pub(crate) async fn measure(bench: &Bench) -> Result<Vec<Row>> {
    let bare =
        Bare::new(bench.engine, Contents::of(bench.app)?.with_relay()?, &std::env::temp_dir())?;
    let (seat, ours) = (bare.seat()?, Ours::start(Pool::Off, &bench.project).await?);
    let app = ours.client.app(&ours.launch(&bench.project).await?.1, DEFAULT_PORT).await?;
    let request = app.get("/").build()?;
    let headers =
        request.headers().iter().map(|(name, value)| Ok(format!("{name}: {}", value.to_str()?)));
    let headers = headers.collect::<Result<Vec<_>>>()?;
    let (_guest, _nginx) = (seat.running()?, seat.enter(Nginx::start)?);

    let (mib, mut rows) = (if is_emulated() { 64 } else { 1024 }, Vec::new());
    // Only this one has a stream to send, and takes WebSockets.
    let is_static = bench.app == apps::App::Static;
    let loads = [
        ("1 connection", "/s", Load::Connections(1), 0.8),
        ("32 connections", "/s", Load::Connections(32), 1.0),
    ];
    let bulk = is_static.then_some(("bulk", "MB/s", Load::Bulk { mib }, 0.8));
    for (name, unit, load, least) in loads.into_iter().chain(bulk) {
        let [mut through_ours, mut relayed, mut straight] = [const { Vec::new() }; 3];
        for _ in 0..bench.runs.div_ceil(20) {
            settle().await?;
            through_ours.push(load.rate(request.url().as_str(), &headers)?);
            for ((port, _), rates) in [(RELAYED, &mut relayed), (STRAIGHT, &mut straight)] {
                settle().await?;
                rates.push(
                    seat.enter(|| load.rate(&format!("https://127.0.0.1:{port}/"), &headers))?,
                );
            }
        }
        rows.push(Row::of(
            &format!("{name}, to nginx and a relay"),
            unit,
            &through_ours,
            &relayed,
            AtLeast(least),
        ));
        rows.push(Row::of(
            &format!("{name}, to nginx alone"),
            unit,
            &through_ours,
            &straight,
            Target::None,
        ));
    }
    if !is_static {
        return Ok(rows);
    }
    let peak = |name: &str, bound| {
        Row::of(
            &format!("server's peak, {name}"),
            "MiB",
            &[ours.server.peak_mib() as f64],
            &[bound],
            AtMost(1.0),
        )
    };
    rows.push(peak(&format!("streams of {mib} MiB"), STREAM_BOUND_MIB));
    let _sockets = open_sockets(&app).await?;
    rows.push(peak("2,000 WebSockets", SOCKETS_BOUND_MIB));
    Ok(rows)
}

impl Load {
    /// Requests or megabytes a second.
    fn rate(self, url: &str, headers: &[String]) -> Result<f64> {
        let run = |program: &mut Command| {
            output(program.args(headers.iter().flat_map(|it| ["-H", it])))
                .map(|(printed, _)| printed)
        };
        match self {
            Self::Connections(count) => {
                let printed = run(Command::new("wrk").args([
                    "-t1",
                    if is_emulated() { "-d30s" } else { "-d3s" },
                    "--timeout=30s",
                    &format!("-c{count}"),
                    url,
                ]))?;
                ensure!(!printed.contains("Non-2xx") && !printed.contains("errors"), "{printed}");
                let rate = printed.lines().find_map(|line| line.strip_prefix("Requests/sec:"));
                Ok(rate.context("wrk gave no rate")?.trim().parse()?)
            }
            Self::Bulk { mib } => {
                let mut curl = Command::new("curl");
                curl.args([
                    "-fsSk",
                    "--http1.1",
                    "--noproxy",
                    "*",
                    "-o/dev/null",
                    "-w%{speed_download}",
                ]);
                Ok(run(curl.arg(format!("{url}bulk?{mib}")))?.parse::<f64>()? / 1e6)
            }
        }
    }
}

async fn open_sockets(app: &App) -> Result<Vec<reqwest::Upgraded>> {
    let client = reqwest::Client::builder()
        .no_proxy()
        .http1_only()
        .tls_danger_accept_invalid_certs(true)
        .build()?;
    let open = async |_| {
        let request =
            app.get("/socket").header("Connection", "Upgrade").header("Upgrade", "websocket");
        let request = request
            .header("Sec-WebSocket-Version", 13)
            .header("Sec-WebSocket-Key", "AAAAAAAAAAAAAAAAAAAAAA==");
        Ok(client.execute(request.build()?).await?.error_for_status()?.upgrade().await?)
    };
    stream::iter(0..SOCKETS).then(open).try_collect().await
}

/// Dropping it stops it.
struct Nginx {
    process: Child,
    _dir: TempDir,
}

impl Nginx {
    /// In the network of a bare guest.
    fn start() -> Result<Self> {
        let (dir, debian) = (TempDir::new()?, PathBuf::from(setting("HEARTH_TEST_NGINX")?));
        fs_err::write(dir.path().join("nginx.conf"), Self::config(dir.path()))?;
        sh(&format!(
            "cd {:?}
            openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN=bare -keyout key -out chain 2>/dev/null",
            dir.path()
        ))?;
        let libraries = debian.join("usr/lib/x86_64-linux-gnu");
        let mut nginx = Command::new(libraries.join("ld-linux-x86-64.so.2"));
        nginx.arg("--library-path").arg(&libraries).arg(debian.join("usr/sbin/nginx"));
        let process =
            nginx.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(dir.path()).spawn()?;
        std::thread::sleep(Duration::from_secs(2));
        Ok(Self { process, _dir: dir })
    }

    /// As an operator would set it for speed: connections kept on both sides, and no log or buffering.
    fn config(dir: &Path) -> String {
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|it| format!("{it}_temp_path {dir:?};"));
        let servers = [RELAYED, STRAIGHT].map(|(own, guests)| {
            format!(
                "upstream to{guests} {{ server {GUEST}:{guests}; keepalive 64; keepalive_requests 1000000; }}
                server {{ listen 127.0.0.1:{own} ssl; location / {{ proxy_pass http://to{guests}; }} }}"
            )
        });
        format!(
            "daemon off; user root; pid pid; worker_processes auto; events {{}}
            http {{
                access_log off; keepalive_requests 1000000; ssl_certificate chain; ssl_certificate_key key;
                proxy_http_version 1.1; proxy_set_header Connection ''; proxy_buffering off;
                proxy_buffer_size 64k; proxy_buffers 4 64k; {} {}
            }}",
            temporary.concat(),
            servers.concat()
        )
    }
}

impl Drop for Nginx {
    fn drop(&mut self) {
        let _ = kill_process(Pid::from_child(&self.process), Signal::TERM);
        let _ = self.process.wait();
    }
}
