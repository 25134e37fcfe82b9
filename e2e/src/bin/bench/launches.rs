//! One launch, suspend or wake at a time, on a quiet machine.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use hearth_e2e::until;
use hearth_protocol::api::MicrovmState;
use procfs::{Current, Meminfo};

use crate::Bench;
use crate::apps::Project;
use crate::machine::settle;
use crate::ours::{Ours, Pool};
use crate::report::Row;
use crate::report::Target::{AtMost, Steadily};

const DEATH_BUDGET: Duration = Duration::from_secs(2);
const LARGE_GUEST_MIB: u64 = 8192;

#[derive(Default)]
pub(crate) struct Lives {
    pub(crate) launches: Vec<Duration>,
    pub(crate) suspends: Vec<Duration>,
    pub(crate) wakes: Vec<Duration>,
}

impl Lives {
    /// One more microVM, from a pool hit to its end.
    pub(crate) async fn add(&mut self, ours: &Ours, project: &Project) -> Result<()> {
        ours.stocked(1).await?;
        let (launch, microvm, is_hit) = ours.launch_and_tell(project).await?;
        ensure!(is_hit, "a launch passed the pool by");
        self.launches.push(launch);
        ours.stocked(1).await?;
        self.suspends.push(ours.suspend(&microvm).await?);
        self.wakes.push(ours.wake(&microvm).await?);
        ours.terminate(&microvm).await
    }
}

pub(crate) async fn measure(bench: &Bench) -> Result<Vec<Row>> {
    let (project, seat) = (&bench.project, bench.bare.seat()?);
    let mut ours = Ours::start(Pool::On, project).await?;
    // The first round warms the caches of both sides, and does not count.
    Lives::default().add(&ours, project).await?;
    seat.time_restore().await?;
    let (mut lives, [mut restores, mut saves]) = (Lives::default(), [const { Vec::new() }; 2]);
    for _ in 0..bench.runs {
        restores.push(seat.time_restore().await?);
        saves.push(seat.time_suspend().await?);
        lives.add(&ours, project).await?;
    }
    let deaths = deaths(&ours, bench).await?;

    ours.restart(Pool::Off)?;
    ours.terminate(&ours.launch(project).await?.1).await?;
    let [mut misses, mut their_restores] = [const { Vec::new() }; 2];
    for _ in 0..bench.runs {
        misses.push(miss(&ours, project, 1).await?);
        ours.stocked(1).await?;
        their_restores.push(seat.time_restore().await?);
    }
    Ok(vec![
        Row::new(
            "launch, pool hit",
            &lives.launches,
            &restores,
            Steadily(bench.by_engine(0.15, 0.25)),
        ),
        Row::new("launch, pool off", &misses, &their_restores, Steadily(1.0)),
        Row::new("wake, process kept", &lives.wakes, &restores, Steadily(0.12)),
        Row::new("suspend, to a snapshot with fsync", &lives.suspends, &saves, Steadily(1.2)),
        Row::new("a killed VMM reads TERMINATED", &deaths, &[DEATH_BUDGET], AtMost(1.0)),
    ])
}

/// With the pool off, since a hit does nothing that could depend on size.
pub(crate) async fn by_size(bench: &Bench) -> Result<Vec<Row>> {
    let roomy = Project { memory_mib: LARGE_GUEST_MIB as i32, ..Project::new("roomy", bench.app)? };
    let (ours, large) =
        (Ours::start(Pool::Off, &bench.project).await?, Project::ten_times(bench.app)?);
    ours.build(&roomy).await?;
    ours.build(&large).await?;
    let mut times = [const { Vec::new() }; 3];
    for _ in 0..bench.runs.div_ceil(3) {
        for (project, times) in [&bench.project, &roomy, &large].into_iter().zip(&mut times) {
            times.push(miss(&ours, project, 3).await?);
        }
    }
    let ([usual, roomy, large], mib) =
        (times, LARGE_GUEST_MIB.min(Meminfo::current()?.mem_total >> 20));
    Ok(vec![
        Row::new(&format!("launch with {mib} MiB, to 512, pool off"), &roomy, &usual, AtMost(1.3)),
        Row::new("launch of an image ten times the size, pool off", &large, &usual, AtMost(1.3)),
    ])
}

/// For a server whose pool is off, and that has so many images.
async fn miss(ours: &Ours, project: &Project, images: usize) -> Result<Duration> {
    ours.stocked(images).await?;
    let (time, microvm) = ours.launch(project).await?;
    ours.terminate(&microvm).await.map(|()| time)
}

async fn deaths(ours: &Ours, bench: &Bench) -> Result<Vec<Duration>> {
    let mut times = Vec::new();
    for _ in 0..bench.runs.div_ceil(10) {
        let id = ours.launch(&bench.project).await?.1.summary.microvm_id;
        settle().await?;
        ours.server.cell(id).context("it has no cell")?.kill();
        let (started, state) =
            (Instant::now(), async || ours.client.microvm(id).await.map(|it| it.summary.state));
        until("it has ended", async || matches!(state().await, Ok(MicrovmState::Terminated))).await;
        times.push(started.elapsed());
    }
    Ok(times)
}
