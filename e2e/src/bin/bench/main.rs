//! Times launches, wakes and rebuilds, in turns with a bare restore of the same app.
//!
//! Its arguments are the number of runs, and the file for the figures as JSON.

mod api;
mod bare;
mod ours;
mod report;

use std::time::Duration;

use anyhow::{Context, Result};
use hearth_e2e::{is_emulated, seal, setting};
use hearth_vmm_agent::EngineKind;

use self::ours::Ours;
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
    let (runs, file) = arguments.next().zip(arguments.next()).context("usage: bench RUNS FILE")?;
    let (runs, engine): (usize, EngineKind) =
        (runs.parse()?, setting("HEARTH_TEST_ENGINE")?.parse()?);
    seal()?;
    let ours = Ours::start().await?;
    hearth_e2e::own_mounts()?;
    let mut bare = bare::prepare(engine).context("preparing the baseline")?;

    let [mut restores, mut launches, mut wakes, mut rebuilds] = [const { Vec::new() }; 4];
    // The first round warms the caches of both sides, and does not count.
    for round in 0..=runs {
        bare.get_ready()?;
        settle().await?;
        let restore = bare.restore()?;
        settle().await?;
        let (launch, microvm) = ours.launch().await?;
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
    for edit in 0..runs.div_ceil(10) {
        settle().await?;
        rebuilds.push(ours.rebuild(edit).await?);
    }

    let name = |path| format!("{engine}{}: {path}", if is_emulated() { " (emulated)" } else { "" });
    let mut rows = vec![
        Row::new(name("launch"), launches, &restores, Some(LAUNCH_TARGET)),
        Row::new(name("wake, process kept"), wakes, &restores, Some(WAKE_TARGET)),
        Row::new(name("rebuild"), rebuilds, &restores, None),
    ];
    if !is_emulated() {
        let (_, microvm) = ours.launch().await?;
        for (records, label) in [(0, ""), (STORED_RECORDS, ", 10,000 records")] {
            if records > 0 {
                ours.store_records(records).await?;
            }
            settle().await?;
            for (call, times) in
                ["GetMicrovm", "token"].into_iter().zip(ours.time_calls(&microvm).await?)
            {
                rows.push(Row::new(
                    format!("{engine}: {call}{label}"),
                    times,
                    &[CALL_BUDGET],
                    Some(1.0),
                ));
            }
        }
    }
    report::print(&rows);
    Ok(fs_err::write(file, serde_json::to_vec(&rows)?)?)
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
