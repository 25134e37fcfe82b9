//! What the guest uses of its CPU, its memory and its disk.

use std::fs;

use anyhow::{Context, Result};
use hearth_protocol::inside::Usage;

use crate::app::cpu_ticks;

pub(crate) fn measure() -> Result<Usage> {
    let meminfo = fs::read_to_string("/proc/meminfo")?;
    let bytes = |field| {
        let kib = meminfo.split_whitespace().skip_while(|&word| word != field).nth(1);
        anyhow::Ok(kib.context("/proc/meminfo lacks a field")?.parse::<u64>()? << 10)
    };
    let (memory, disk) = (bytes("MemTotal:")?, rustix::fs::statvfs("/")?);
    Ok(Usage {
        cpu_seconds: cpu_ticks()? as f64 / rustix::param::clock_ticks_per_second() as f64,
        memory_used_bytes: memory.saturating_sub(bytes("MemAvailable:")?),
        memory_total_bytes: memory,
        disk_used_bytes: (disk.f_blocks - disk.f_bfree).saturating_mul(disk.f_frsize),
        disk_total_bytes: disk.f_blocks.saturating_mul(disk.f_frsize),
    })
}
