//! A host with many microVMs: launched back to back, left idle, and then all suspended.
//!
//! On both sides each guest is held still once it has answered. An idle sandbox whose app polls takes
//! a few hundredths of a CPU, so a small host would otherwise be measured at a standstill.

use std::time::Duration;

use anyhow::{Context, Result};
use hearth_e2e::is_emulated;
use hearth_protocol::token::DEFAULT_PORT;
use procfs::process::{Process, all_processes};

use crate::Bench;
use crate::api::STORED_RECORDS;
use crate::bare::end_all;
use crate::launches::Lives;
use crate::machine::{held_mib, settle};
use crate::ours::{Ours, Pool, first_byte};
use crate::report::Row;
use crate::report::Target::{self, AtMost};

const IDLE_SERVER_MIB: f64 = 40.0;
const IDLE_FIRECRACKER_MIB: f64 = 12.0;
const IDLE_PERIOD: Duration = Duration::from_secs(10);
/// Of one CPU. The kernel counts in ticks, of which this is two in that period.
const IDLE_PERCENT: f64 = 0.2;
const CATCH_UP: Duration = Duration::from_secs(1);
const RESTART_BUDGET: Duration = Duration::from_secs(5);

pub(crate) async fn measure(bench: &Bench) -> Result<Vec<Row>> {
    let count = if is_emulated() { 50 } else { 200 };
    let (bare_mib, restore) = by_hand(bench, count).await?;
    let before = held_mib(&[])?;
    let mut ours = Ours::start(Pool::On, &bench.project).await?;
    let alone = lives(&ours, bench).await?;
    let idle_kib = ours.server.process()?.status()?.vmrss.context("the server has no memory")?;

    let mut microvms = Vec::new();
    let [mut misses, mut hits] = [const { Vec::new() }; 2];
    for _ in 0..count {
        let (time, microvm, is_hit) = ours.launch_and_tell(&bench.project).await?;
        if is_hit { &mut hits } else { &mut misses }.push(time);
        let cell = ours.server.cell(microvm.summary.microvm_id).context("it has no cell")?;
        cell.freeze(true)?;
        microvms.push((microvm, cell));
    }
    let rate = count as f64 / misses.iter().chain(&hits).sum::<Duration>().as_secs_f64();
    // What the server puts off after a launch counts too.
    for some in microvms.chunks(10) {
        some.iter().try_for_each(|(_, cell)| cell.freeze(false))?;
        tokio::time::sleep(CATCH_UP).await;
        some.iter().try_for_each(|(_, cell)| cell.freeze(true))?;
    }
    let pooled = full_pool(&ours).await?;
    let (all, without_pool) = (held_mib(&[])?, held_mib(&ours.server.spares())?);
    let (mib, pooled_mib) =
        ((without_pool - before) / count as f64, (all - without_pool) / pooled as f64);

    for (microvm, cell) in &microvms {
        cell.freeze(false)?;
        // While it was held, its channel may have backed off for longer than a suspend waits.
        first_byte(&ours.client.app(microvm, DEFAULT_PORT).await?).await?;
        ours.suspend(microvm).await?;
    }
    ours.store_records(STORED_RECORDS).await?;
    let (crowded, idle) = (lives(&ours, bench).await?, idle_percent(&ours).await?);
    let restart = ours.restart(Pool::On)?;

    let (each, among) =
        (format!("{count} back to back"), format!("{count} suspended, 10,000 records"));
    let memory = format!("PSS per idle microVM, at {count}");
    let (to_bare, to_limit) =
        bench.by_engine((AtMost(1.1), Target::None), (Target::None, AtMost(1.0)));
    Ok(vec![
        Row::of(
            &format!("{each}, rate"),
            "/s",
            &[rate],
            &[1.0 / restore.as_secs_f64()],
            Target::None,
        ),
        Row::of(
            &format!("{each}, hit rate"),
            "launches",
            &[hits.len() as f64],
            &[count as f64],
            Target::None,
        ),
        Row::new(&format!("{each}, pool hits"), &hits, &[restore], Target::None),
        Row::new(&format!("{each}, pool misses"), &misses, &[restore], Target::None),
        Row::of(&format!("{memory}, to 12 MiB"), "MiB", &[mib], &[IDLE_FIRECRACKER_MIB], to_limit),
        Row::of(&format!("{memory}, to bare"), "MiB", &[mib], &[bare_mib], to_bare),
        Row::of(
            &format!("own memory per pooled guest, at {pooled}, to bare"),
            "MiB",
            &[pooled_mib],
            &[bare_mib],
            Target::None,
        ),
        Row::new(
            &format!("{among}: launch, pool hit"),
            &crowded.launches,
            &alone.launches,
            AtMost(1.2),
        ),
        Row::new(&format!("{among}: wake"), &crowded.wakes, &alone.wakes, AtMost(1.2)),
        Row::of(&format!("{among}: idle CPU"), "%", &[idle], &[IDLE_PERCENT], AtMost(1.0)),
        Row::new(&format!("{among}: restart"), &[restart], &[RESTART_BUDGET], AtMost(1.0)),
        Row::of(
            "idle server, resident",
            "MiB",
            &[idle_kib as f64 / 1024.0],
            &[IDLE_SERVER_MIB],
            AtMost(1.0),
        ),
    ])
}

/// The MiB that each of so many bare guests holds, and the mean time that one took to restore.
async fn by_hand(bench: &Bench, count: usize) -> Result<(f64, Duration)> {
    let (seats, before) = (bench.bare.seats(count)?, held_mib(&[])?);
    let (time, guests) = seats.restore_in_turn()?;
    settle().await?;
    let mib = (held_mib(&[])? - before) / count as f64;
    end_all(guests);
    Ok((mib, time / count as u32))
}

/// Returns its size once that has stopped growing.
async fn full_pool(ours: &Ours) -> Result<usize> {
    loop {
        let before = ours.server.spares().len();
        settle().await?;
        tokio::time::sleep(CATCH_UP).await;
        if ours.server.spares().len() == before {
            return Ok(ours.server.pool().len());
        }
    }
}

async fn lives(ours: &Ours, bench: &Bench) -> Result<Lives> {
    let mut lives = Lives::default();
    for _ in 0..bench.runs.div_ceil(3) {
        lives.add(ours, &bench.project).await?;
    }
    Ok(lives)
}

/// Of the server, its spares and the processes that it has kept.
async fn idle_percent(ours: &Ours) -> Result<f64> {
    let server = ours.server.process()?.pid;
    let is_ours = |it: &Process| {
        it.pid == server
            || it.cgroups().is_ok_and(|all| all.0.iter().any(|it| it.pathname.contains("/hearth-")))
    };
    let ticks = || {
        let stats = all_processes()?.flatten().filter(is_ours).flat_map(|it| it.stat());
        anyhow::Ok(stats.map(|it| it.utime + it.stime).sum::<u64>())
    };
    ours.stocked(1).await?;
    let before = ticks()?;
    tokio::time::sleep(IDLE_PERIOD).await;
    let seconds = ticks()?.saturating_sub(before) as f64 / procfs::ticks_per_second() as f64;
    Ok(100.0 * seconds / IDLE_PERIOD.as_secs_f64())
}
