//! Times launches, wakes and rebuilds, in turns with a bare restore of the same app.
//!
//! Its arguments are the number of runs, the file for the figures as JSON, and the parts to run.

mod api;
mod bare;
mod builds;
mod inside;
mod ours;
mod report;
mod serverless;

use std::time::Duration;

use anyhow::{Context, Result};
use hearth_e2e::{is_emulated, seal, setting};
use hearth_images::Base;
use hearth_vmm_agent::EngineKind;

use self::bare::Bare;
use self::ours::{Ours, Project};
use self::report::Row;

/// The guest's memory, on both sides.
const MEMORY_MIB: i32 = 512;
const APP: &str = "examples/counter";
const LAUNCH_TARGET: f64 = 1.2;
const WAKE_TARGET: f64 = 0.2;
/// It stands in for the baseline of the API's calls.
const CALL_BUDGET: Duration = Duration::from_millis(2);
const STORED_RECORDS: u32 = 10_000;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let (runs, file) =
        arguments.next().zip(arguments.next()).context("usage: bench RUNS FILE PART...")?;
    let (runs, engine): (usize, EngineKind) =
        (runs.parse()?, setting("HEARTH_TEST_ENGINE")?.parse()?);
    let parts: Vec<_> = arguments.collect();
    let wants = |part: &str| parts.iter().any(|it| it == part);
    seal()?;
    let (ours, app) = (Ours::start()?, Project::new("bench")?);
    ours.build(&app).await?;
    hearth_e2e::own_mounts()?;

    let (runtime, edits) = (bare::runtime(), runs.div_ceil(10));
    let base = runtime.bases().layer(Base::Python)?;
    let mut rows = Vec::new();
    let forks = runs.div_ceil(3);
    if engine == EngineKind::Gvisor {
        let mut bare = bare::Gvisor::prepare(&runtime, &base).context("preparing the baseline")?;
        if wants("launch") {
            rows.extend(launches_and_wakes(&ours, &app, &mut bare, runs).await?);
        }
        if wants("inside") {
            rows.extend(inside::execs(&ours, &app, &mut bare, runs).await?);
            rows.push(inside::forks(&ours, &app, &mut bare, forks).await?);
        }
        if wants("build") {
            rows.extend(serverless::compare(&ours, &app, &mut bare, edits).await?);
            rows.extend(builds::compare(&ours, &app, &mut bare, &base, edits).await?);
        }
    } else {
        let mut bare =
            bare::Firecracker::prepare(runtime, &base).context("preparing the baseline")?;
        if wants("launch") {
            rows.extend(launches_and_wakes(&ours, &app, &mut bare, runs).await?);
        }
        if wants("inside") {
            rows.push(inside::forks(&ours, &app, &mut bare, forks).await?);
        }
        if wants("build") {
            rows.push(rebuilds(&ours, &app, &mut bare, edits).await?);
        }
    }
    if wants("inside") {
        rows.extend(inside::transfers(&ours, &app).await?);
    }
    if wants("api") && !is_emulated() {
        // Its record is the one that is copied.
        ours.terminate(&ours.launch(&app).await?.1).await?;
        let (_, microvm) = ours.launch(&app).await?;
        for (records, label) in [(0, ""), (STORED_RECORDS, ", 10,000 records")] {
            if records > 0 {
                ours.store_records(records).await?;
            }
            settle().await?;
            for (call, times) in
                ["GetMicrovm", "token"].into_iter().zip(ours.time_calls(&microvm).await?)
            {
                rows.push(Row::new(&format!("{call}{label}"), times, &[CALL_BUDGET], Some(1.0)));
            }
        }
    }
    for row in &mut rows {
        row.name.insert_str(
            0,
            &format!("{engine}{}: ", if is_emulated() { " (emulated)" } else { "" }),
        );
    }
    report::print(&rows);
    Ok(fs_err::write(file, serde_json::to_vec(&rows)?)?)
}

async fn rebuilds(ours: &Ours, app: &Project, bare: &mut impl Bare, edits: usize) -> Result<Row> {
    let [mut restores, mut rebuilds] = [const { Vec::new() }; 2];
    for edit in 0..edits {
        bare.get_ready()?;
        settle().await?;
        restores.push(bare.restore()?);
        settle().await?;
        rebuilds.push(ours.rebuild(app, edit).await?);
    }
    Ok(Row::new("rebuild", rebuilds, &restores, None))
}

async fn launches_and_wakes(
    ours: &Ours,
    app: &Project,
    bare: &mut impl Bare,
    runs: usize,
) -> Result<[Row; 2]> {
    let [mut restores, mut launches, mut wakes] = [const { Vec::new() }; 3];
    // The first round warms the caches of both sides, and does not count.
    for round in 0..=runs {
        bare.get_ready()?;
        settle().await?;
        let restore = bare.restore()?;
        settle().await?;
        let (launch, microvm) = ours.launch(app).await?;
        let sleeper = ours.suspend(&microvm).await?;
        settle().await?;
        let wake = ours::first_byte(&sleeper).await?;
        ours.terminate(&microvm).await?;
        if round > 0 {
            restores.push(restore);
            launches.push(launch);
            wakes.push(wake);
        }
    }
    Ok([
        Row::new("launch", launches, &restores, Some(LAUNCH_TARGET)),
        Row::new("wake, process kept", wakes, &restores, Some(WAKE_TARGET)),
    ])
}

/// Waits until the machine is quiet, so that neither side pays for the other's background work.
async fn settle() -> Result<()> {
    /// Clock ticks of all CPUs: those spent working, and all.
    fn ticks() -> Result<(u64, u64)> {
        let stat = fs_err::read_to_string("/proc/stat")?;
        let columns: Vec<u64> =
            stat.split_whitespace().skip(1).take(7).map(str::parse).collect::<Result<_, _>>()?;
        let all = columns.iter().sum();
        Ok((all - columns[3], all))
    }
    // Longer than the server waits before it refills its spares.
    let window = Duration::from_millis(if is_emulated() { 1200 } else { 150 });
    for _ in 0..20 {
        let before = ticks()?;
        tokio::time::sleep(window).await;
        let after = ticks()?;
        if (after.0 - before.0) * 10 <= after.1 - before.1 {
            break;
        }
    }
    Ok(())
}
