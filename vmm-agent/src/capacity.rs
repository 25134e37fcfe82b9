//! How large a guest is, and whether the host has room. Room is measured, not added up: clones
//! share most of their memory, and few touch all that they are given.

use std::num::NonZero;
use std::time::Duration;

use hearth_protocol::host::Refusal;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::AgentConfig;

const MIB_PER_VCPU: u32 = 2048;
const SMALLEST_DISK_GIB: u32 = 8;
/// Firecracker's limit.
const MOST_VCPUS: u32 = 32;
const MEASURE_EVERY: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Size {
    pub(crate) vcpus: u32,
    pub(crate) memory_mib: u32,
    pub(crate) disk_gib: u32,
}

impl Size {
    /// AWS's table of sizes, capped by what the host has.
    fn new(baseline_mib: u32, burst_factor: u32, host_cpus: u32, host_mib: u32) -> Self {
        let peak_mib = baseline_mib.saturating_mul(burst_factor);
        let vcpus = (peak_mib / MIB_PER_VCPU).clamp(1, host_cpus.min(MOST_VCPUS));
        Self {
            // Firecracker takes one, or an even number.
            vcpus: (vcpus & !1).max(1),
            memory_mib: peak_mib.min(host_mib & !1),
            disk_gib: SMALLEST_DISK_GIB.max(baseline_mib / 256),
        }
    }
}

pub(crate) struct Capacity {
    burst_factor: u32,
    reserve_mib: u64,
    is_tight: watch::Sender<bool>,
}

impl Capacity {
    pub(crate) fn new(config: &AgentConfig) -> Self {
        Self {
            burst_factor: config.burst_factor.get(),
            reserve_mib: config.memory_reserve_mib,
            is_tight: watch::Sender::new(false),
        }
    }

    pub(crate) fn size(&self, baseline_mib: u32) -> Size {
        let cpus = std::thread::available_parallelism().map_or(1, NonZero::get) as u32;
        let host_mib = meminfo_mib("MemTotal:").try_into().unwrap_or(u32::MAX);
        Size::new(baseline_mib, self.burst_factor, cpus, host_mib)
    }

    pub(crate) fn admit(&self) -> Result<(), Refusal> {
        let (available, reserve) = (meminfo_mib("MemAvailable:"), self.reserve_mib);
        if available < reserve {
            return Err(Refusal::NoCapacity(format!(
                "The host has {available} MiB of memory available, less than its reserve of \
                 {reserve} MiB. Terminate some microVMs."
            )));
        }
        Ok(())
    }

    /// Whether caches, such as the processes of suspended microVMs, should give way.
    pub(crate) fn is_tight(&self) -> bool {
        *self.is_tight.borrow()
    }

    pub(crate) async fn becomes_tight(&self) {
        let _ = self.is_tight.subscribe().wait_for(|&is_tight| is_tight).await;
    }

    pub(crate) async fn keep_measuring(&self) {
        loop {
            let is_tight = meminfo_mib("MemAvailable:") < self.reserve_mib.saturating_mul(2);
            self.is_tight.send_if_modified(|was| std::mem::replace(was, is_tight) != is_tight);
            tokio::time::sleep(MEASURE_EVERY).await;
        }
    }
}

fn meminfo_mib(field: &str) -> u64 {
    let meminfo = std::fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let kib = meminfo.split_whitespace().skip_while(|&word| word != field).nth(1);
    kib.and_then(|kib| kib.parse::<u64>().ok()).map_or(u64::MAX, |kib| kib >> 10)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_follow_aws_until_the_host_runs_out() {
        let size = |vcpus, memory_mib, disk_gib| Size { vcpus, memory_mib, disk_gib };
        assert_eq!(Size::new(512, 4, 64, 1 << 20), size(1, 2048, 8));
        assert_eq!(Size::new(2048, 4, 64, 1 << 20), size(4, 8192, 8));
        assert_eq!(Size::new(8192, 4, 64, 1 << 20), size(16, 32768, 32));
        assert_eq!(Size::new(8192, 4, 3, 4001), size(2, 4000, 32));
    }
}
