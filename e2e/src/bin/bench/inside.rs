//! Commands, forks and file transfers.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hearth_e2e::{is_emulated, output};
use hearth_protocol::api::{Fork, Microvm};
use hearth_protocol::inside::{CommandEvent, Destination, Exec, Exit};
use hearth_protocol::token::DEFAULT_PORT;
use hearth_vmm_agent::EngineKind;
use reqwest::{Body, Method, Response};
use tokio::io::AsyncReadExt;

use crate::Bench;
use crate::apps::Project;
use crate::machine::settle;
use crate::ours::{Ours, Pool, first_byte};
use crate::report::{Row, Target};

const EXEC_TARGET: Target = Target::AtMost(0.5);
const FORK_TARGET: Target = Target::AtMost(1.2);
/// Half the rate is twice the time.
const TRANSFER_TARGET: Target = Target::AtMost(2.0);
const TRANSFERS: usize = 5;
const BULK_PORT: u16 = 8081;
/// It sends and takes bytes as fast as it can, and touches no file.
const BULK_APP: &str = r#"
import http.server
piece = bytearray(1 << 20)
class Bulk(http.server.BaseHTTPRequestHandler):
    def answer(self, mib):
        self.send_response(200)
        self.send_header("Content-Length", mib << 20)
        self.end_headers()
        for _ in range(mib): self.wfile.write(piece)
    def do_GET(self): self.answer(int(self.path[1:]))
    def do_PUT(self):
        for _ in range(int(self.path[1:])): self.rfile.readinto(piece)
        self.answer(0)
server = http.server.HTTPServer(("127.0.0.1", 8081), Bulk)
print(flush=True)
server.serve_forever()
"#;

pub(crate) async fn measure(bench: &Bench) -> Result<Vec<Row>> {
    let (ours, mut rows) = (Ours::start(Pool::On, &bench.project).await?, Vec::new());
    if bench.engine == EngineKind::Gvisor {
        rows.extend(execs(&ours, bench).await?);
    }
    rows.push(forks(&ours, bench).await?);
    rows.extend(transfers(&ours, &bench.project).await?);
    Ok(rows)
}

/// As a whole program, which `runsc exec` is too, and as one call of a client that stays.
async fn execs(ours: &Ours, Bench { project: app, bare, runs, .. }: &Bench) -> Result<[Row; 2]> {
    let (_, microvm) = ours.launch(app).await?;
    let (id, [mut programs, mut calls, mut bare_execs]) =
        (microvm.summary.microvm_id, [const { Vec::new() }; 3]);
    let (inside, exec) = (
        ours.client.inside(id).await?,
        Exec { command: vec!["/bin/true".into()], ..Exec::default() },
    );
    let seat = bare.seat()?;
    let running = seat.running()?;
    ours.stocked(1).await?;
    for _ in 0..*runs {
        bare_execs.push(seat.timed(|| running.exec_true())?.0);
        let started = Instant::now();
        output(ours.server.command().args(["exec", &id.to_string(), "--", "/bin/true"]))?;
        programs.push(started.elapsed());
        let started = Instant::now();
        let first = inside.exec(&exec).await?.next().await?;
        calls.push(started.elapsed());
        ensure!(matches!(first, CommandEvent::Exit(Exit { code: 0, .. })), "{first:?}");
    }
    ours.terminate(&microvm).await?;
    Ok([
        Row::new("exec by the API, to runsc exec", &calls, &bare_execs, EXEC_TARGET),
        Row::new("hearth exec, to runsc exec", &programs, &bare_execs, EXEC_TARGET),
    ])
}

async fn forks(ours: &Ours, Bench { project, bare, runs, .. }: &Bench) -> Result<Row> {
    let (seat, [mut forks, mut bare_forks]) = (bare.seat()?, [const { Vec::new() }; 2]);
    for _ in 0..runs.div_ceil(3) {
        ours.stocked(1).await?;
        bare_forks.push(seat.time_fork().await? + seat.time_restore().await?);

        let (_, parent) = ours.launch(project).await?;
        ours.stocked(1).await?;
        let started = Instant::now();
        let child =
            ours.client.fork(parent.summary.microvm_id, &Fork::default()).await?.remove(0).microvm;
        first_byte(&ours.client.app(&child, DEFAULT_PORT).await?).await?;
        forks.push(started.elapsed());
        tokio::try_join!(ours.terminate(&parent), ours.terminate(&child))?;
    }
    Ok(Row::new("fork, to a bare snapshot and restore", &forks, &bare_forks, FORK_TARGET))
}

async fn transfers(ours: &Ours, app: &Project) -> Result<[Row; 2]> {
    let (_, microvm) = ours.launch(app).await?;
    let rows = time_transfers(ours, &microvm, if is_emulated() { 32 } else { 256 }).await?;
    ours.terminate(&microvm).await.map(|()| rows)
}

async fn time_transfers(ours: &Ours, microvm: &Microvm, mib: u64) -> Result<[Row; 2]> {
    let inside = ours.client.inside(microvm.summary.microvm_id).await?;
    let serve = Exec {
        command: ["python3", "-c", BULK_APP].map(String::from).into(),
        background: true,
        ..Exec::default()
    };
    ensure!(
        matches!(inside.exec(&serve).await?.next().await?, CommandEvent::Stdout { .. }),
        "the app did not start"
    );
    let (bulk, path) = (ours.client.app(microvm, BULK_PORT).await?, format!("/{mib}"));
    let (file, content) = (
        Destination { path: "bulk".into(), ..Destination::default() },
        bytes::Bytes::from(vec![7; (mib << 20) as usize]),
    );
    let drain = async |mut response: Response| {
        let mut length = 0;
        while let Some(piece) = response.chunk().await? {
            length += piece.len() as u64;
        }
        ensure!(length == mib << 20, "{length} bytes came");
        Ok(())
    };
    let [mut ups, mut bulk_ups, mut downs, mut bulk_downs] = [const { Vec::new() }; 4];
    for _ in 0..TRANSFERS {
        ups.push(
            timed(async { Ok(inside.upload(&file, tokio::io::repeat(7).take(mib << 20)).await?) })
                .await?,
        );
        let put = bulk.request(Method::PUT, &path).body(Body::from(content.clone()));
        bulk_ups.push(timed(async { Ok(put.send().await?.error_for_status()?) }).await?);
        downs.push(timed(async { drain(inside.download(&file.path).await?).await }).await?);
        bulk_downs.push(timed(async { drain(bulk.get(&path).send().await?).await }).await?);
    }
    Ok([
        Row::new(
            &format!("upload {mib} MiB, to the proxy's bulk"),
            &ups,
            &bulk_ups,
            TRANSFER_TARGET,
        ),
        Row::new(
            &format!("download {mib} MiB, to the proxy's bulk"),
            &downs,
            &bulk_downs,
            TRANSFER_TARGET,
        ),
    ])
}

async fn timed<T>(work: impl Future<Output = Result<T>>) -> Result<Duration> {
    settle().await?;
    let started = Instant::now();
    work.await.map(|_| started.elapsed())
}
