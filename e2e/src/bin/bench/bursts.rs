//! Many launches or wakes at once, each timed until the last has answered.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use hearth_protocol::api::Microvm;

use crate::Bench;
use crate::machine::settle;
use crate::ours::{Ours, Pool, first_byte};
use crate::report::Row;
use crate::report::Target::Steadily;

pub(crate) async fn measure(bench: &Bench) -> Result<Vec<Row>> {
    let (count, rounds) = (bench.by_engine(20, 10), bench.runs.div_ceil(10));
    let (seats, mut ours) =
        (bench.bare.seats(count)?, Ours::start(Pool::On, &bench.project).await?);
    let [mut restores, mut hits, mut misses, mut wakes] = [const { Vec::new() }; 4];
    // The pool learns the size of a burst from the first.
    ours.stocked(1).await?;
    end(&ours, &launch(&ours, bench, count).await?.1).await?;
    for _ in 0..rounds {
        ours.stocked(count).await?;
        restores.push(seats.time_restores().await?);
        settle().await?;
        let (pool, (time, microvms)) = (ours.server.pool(), launch(&ours, bench, count).await?);
        let mut cells = microvms.iter().filter_map(|it| ours.server.cell(it.summary.microvm_id));
        ensure!(cells.all(|it| pool.contains(&it)), "a launch passed the pool by");
        hits.push(time);

        try_join_all(microvms.iter().map(|it| ours.suspend(it))).await?;
        let apps = try_join_all(microvms.iter().map(|it| ours.stranger(it))).await?;
        ours.stocked(count).await?;
        let started = Instant::now();
        try_join_all(apps.iter().map(first_byte)).await?;
        wakes.push(started.elapsed());
        end(&ours, &microvms).await?;
    }
    ours.restart(Pool::Off)?;
    end(&ours, &launch(&ours, bench, 1).await?.1).await?;
    for _ in 0..rounds {
        ours.stocked(1).await?;
        let (time, microvms) = launch(&ours, bench, count).await?;
        misses.push(time);
        end(&ours, &microvms).await?;
    }
    Ok(vec![
        Row::new(&format!("{count} launches at once, pool hits"), &hits, &restores, Steadily(1.0)),
        Row::new(&format!("{count} launches at once, pool off"), &misses, &restores, Steadily(1.0)),
        Row::new(&format!("{count} wakes at once"), &wakes, &restores, Steadily(0.15)),
    ])
}

async fn launch(ours: &Ours, bench: &Bench, count: usize) -> Result<(Duration, Vec<Microvm>)> {
    let started = Instant::now();
    let launched = try_join_all((0..count).map(|_| ours.launch(&bench.project))).await?;
    Ok((started.elapsed(), launched.into_iter().map(|(_, microvm)| microvm).collect()))
}

async fn end(ours: &Ours, microvms: &[Microvm]) -> Result<()> {
    try_join_all(microvms.iter().map(|it| ours.terminate(it))).await.map(drop)
}
