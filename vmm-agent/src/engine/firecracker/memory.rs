//! A guest's memory as a base and a chain of diffs. A diff never changes once it is saved.

use std::path::Path;

use anyhow::Result;

use super::jail::{self, MEMORY};
use crate::engine::{Snapshot, sparse};

/// A longer chain is folded into its next diff, which bounds its size and the time to merge it.
const LONGEST_CHAIN: usize = 4;
/// Marks a generation whose memory is all there. A hole in it means zeros, and not "unchanged".
const WHOLE: &str = "whole";

/// Readies `dir` for a save that follows `previous`, and returns the snapshot that it will make.
pub(super) fn begin_generation(
    previous: Option<Snapshot>,
    stands_alone: bool,
    dir: &Path,
) -> Result<Snapshot> {
    let Some(mut snapshot) = previous else { return Ok(Snapshot::of_image(dir)) };
    if stands_alone {
        snapshot.generations.clear();
        fs_err::write(dir.join(WHOLE), "")?;
    } else if snapshot.generations.len() >= LONGEST_CHAIN {
        snapshot.verify_own()?;
        // Firecracker writes a diff into an existing file of the right size without emptying it.
        let earlier = std::mem::take(&mut snapshot.generations);
        stack(earlier.iter().map(AsRef::as_ref), &dir.join(MEMORY))?;
        if is_whole(&earlier[0]) {
            fs_err::write(dir.join(WHOLE), "")?;
        }
    }
    snapshot.generations.push(dir.to_owned());
    Ok(snapshot)
}

/// Does ahead of need the part of a [`merge`] that is the same for every save on `base`.
pub(super) fn begin_merge(base: &Path, merged: &Path) -> Result<()> {
    stack([base].into_iter(), merged)
}

/// Writes all of the snapshot's memory to one file, for a VMM to map. It is not synced.
pub(super) fn merge(snapshot: &Snapshot, merged: &Path) -> Result<()> {
    let Snapshot { base, generations, .. } = snapshot;
    if needs_base(snapshot) {
        if !merged.exists() {
            begin_merge(base, merged)?;
        }
    } else if let [only] = &generations[..] {
        // So the children of a fork share their pages.
        return Ok(fs_err::hard_link(only.join(MEMORY), merged)?);
    }
    stack(generations.iter().map(AsRef::as_ref), merged)?;
    Ok(jail::make_shareable(merged)?)
}

/// Makes `dir` a generation that has all of the snapshot's memory.
pub(super) fn copy(snapshot: &Snapshot, dir: &Path) -> Result<()> {
    merge(snapshot, &dir.join(MEMORY))?;
    Ok(fs_err::write(dir.join(WHOLE), "")?)
}

pub(super) fn needs_base(snapshot: &Snapshot) -> bool {
    !snapshot.generations.first().is_some_and(|first| is_whole(first))
}

fn is_whole(generation: &Path) -> bool {
    generation.join(WHOLE).exists()
}

fn stack<'a>(dirs: impl Iterator<Item = &'a Path>, to: &Path) -> Result<()> {
    for dir in dirs {
        let write = if to.exists() { sparse::lay_over } else { sparse::copy };
        write(&dir.join(MEMORY), to)?;
    }
    Ok(())
}
