//! The machine as a whole: whether it is quiet, what its processes hold, and its page cache.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use hearth_e2e::{Cell, is_emulated};
use procfs::process::{Process, all_processes};
use procfs::{CurrentSI, KernelStats};
use rustix::fs::{Advice, fadvise};
use walkdir::WalkDir;

/// The programs stay cached on both sides, since a server that runs has them mapped.
const VMMS: [&str; 3] = ["runsc", "firecracker", "jailer"];

/// Waits until the machine is quiet, so that neither side pays for the other's background work.
pub(crate) async fn settle() -> Result<()> {
    // Clock ticks of all CPUs: those spent working, and those spent idle.
    let ticks = || {
        let all = KernelStats::current()?.total;
        let others = [all.iowait, all.irq, all.softirq].into_iter().flatten().sum::<u64>();
        anyhow::Ok((all.user + all.nice + all.system + others, all.idle))
    };
    let window = Duration::from_millis(if is_emulated() { 600 } else { 150 });
    for _ in 0..20 {
        let before = ticks()?;
        tokio::time::sleep(window).await;
        let after = ticks()?;
        if after.0.saturating_sub(before.0) * 9 <= after.1 - before.1 {
            break;
        }
    }
    Ok(())
}

/// The PSS of all processes together, but for this one. Of the cells in `without` only the share of
/// files counts, which the others would bear without them.
pub(crate) fn held_mib(without: &[Cell]) -> Result<f64> {
    let bytes = |process: Process| {
        let groups = process.cgroups().ok().filter(|_| process.pid as u32 != std::process::id())?.0;
        let is_in = |cell: &Cell| groups.iter().any(|it| it.pathname.ends_with(cell.name()));
        let figure = if without.iter().any(is_in) { "Pss_File" } else { "Pss" };
        process.smaps_rollup().ok()?.memory_map_rollup.0.first()?.extension.map.get(figure).copied()
    };
    Ok(all_processes()?.flatten().filter_map(bytes).sum::<u64>() as f64 / f64::from(1 << 20))
}

/// Drops the files in a folder from the page cache, as far as nothing has them mapped.
pub(crate) fn evict(dir: &Path) -> Result<()> {
    rustix::fs::syncfs(File::open(dir)?)?;
    for entry in WalkDir::new(dir) {
        let entry = entry?;
        if entry.file_type().is_file() && !VMMS.iter().any(|it| entry.file_name() == *it) {
            fadvise(File::open(entry.path())?, 0, None, Advice::DontNeed)?;
        }
    }
    Ok(())
}
