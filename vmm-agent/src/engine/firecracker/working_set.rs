//! The pages of an image's memory file that a guest needs first. From a cold page cache, reading
//! them ahead and in order beats a fault for each. All of this blocks.

use std::fs::File;
use std::io::IoSliceMut;
use std::num::NonZero;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Result;
use procfs::process::{MemoryPageFlags, PageInfo, Process};
use rustix::fs::{Advice, fadvise};
use rustix::io::{ReadWriteFlags, preadv2};

use super::jail::MEMORY;
use crate::durable;
use crate::engine::sparse::{PAGE, data_ranges};

/// It is a hint, so it is neither synced nor among the checksums.
const FILE: &str = "working-set.json";
/// Reading a gap this small costs less than a further request.
const LARGEST_GAP: u64 = 16 * PAGE;
/// The kernel may cut a longer request short, to its readahead limit.
const LONGEST_REQUEST: u64 = 128 << 10;
const SAMPLES: usize = 4;

pub(super) fn is_known(base: &Path) -> bool {
    base.join(FILE).exists()
}

/// Notes the pages of `base` that the VMM has touched.
pub(super) fn record(vmm: &Process, base: &Path) -> Result<()> {
    let memory = File::open(base.join(MEMORY))?;
    let (inode, data, mut pages) =
        (memory.metadata()?.ino(), data_ranges(&memory)?, vmm.pagemap()?);
    let mut touched = Vec::new();
    for map in vmm.maps()?.into_iter().filter(|map| map.inode == inode) {
        let ((address, end), first) = (map.address, map.offset);
        let page_at = |offset: u64| ((address + offset - first) / PAGE) as usize;
        for range in &data {
            let range = range.start.max(first)..range.end.min(first + end - address);
            if !range.is_empty() {
                let infos = pages.get_range_info(page_at(range.start)..page_at(range.end))?;
                let offsets = range.step_by(PAGE as usize).zip(infos);
                touched.extend(offsets.filter(|(_, it)| is_present(it)).map(|(offset, _)| offset));
            }
        }
    }
    touched.sort_unstable();
    if touched.is_empty() { Ok(()) } else { durable::jot_json(&base.join(FILE), &ranges(touched)) }
}

/// Starts to read them from `memory`, which is that of `base` or a copy.
pub(super) fn prefetch(base: &Path, memory: &File) -> Result<()> {
    let ranges: Vec<Range<u64>> = durable::read_json(&base.join(FILE))?.unwrap_or_default();
    let is_cached = |range: &Range<u64>| {
        preadv2(memory, &mut [IoSliceMut::new(&mut [0])], range.start, ReadWriteFlags::NOWAIT)
            .is_ok()
    };
    if !ranges.iter().step_by(ranges.len().div_ceil(SAMPLES).max(1)).all(is_cached) {
        for range in ranges {
            fadvise(memory, range.start, NonZero::new(range.end - range.start), Advice::WillNeed)?;
        }
    }
    Ok(())
}

fn is_present(page: &PageInfo) -> bool {
    matches!(page, PageInfo::MemoryPage(flags) if flags.contains(MemoryPageFlags::PRESENT))
}

fn ranges(offsets: Vec<u64>) -> Vec<Range<u64>> {
    let mut ranges: Vec<Range<u64>> = Vec::new();
    for offset in offsets {
        match ranges.last_mut() {
            Some(last)
                if offset <= last.end + LARGEST_GAP && offset < last.start + LONGEST_REQUEST =>
            {
                last.end = offset + PAGE;
            }
            _ => ranges.push(offset..offset + PAGE),
        }
    }
    ranges
}
