//! What has to come from disk: a wake without a process, and a launch from a cold page cache.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use hearth_e2e::sh;
use rustix::mount::{UnmountFlags, unmount};
use tempfile::TempDir;

use crate::Bench;
use crate::apps::Contents;
use crate::bare::Bare;
use crate::machine::{evict, settle};
use crate::ours::{Ours, Pool};
use crate::report::Row;
use crate::report::Target::Steadily;

/// With the numbers by which `statfs` tells them.
const FILESYSTEMS: [(&str, i64); 2] = [("ext4", 0xEF53), ("xfs", 0x5846_5342)];
/// For the first launch to have served as the image's trial.
const TRIAL: Duration = Duration::from_secs(2);

pub(crate) async fn measure(bench: &Bench) -> Result<Vec<Row>> {
    let mut rows = vec![cold_launches(bench).await?];
    for (name, magic) in FILESYSTEMS {
        let scratch = Scratch::new(name, magic)?;
        let (ours, bare) = wakes(bench, scratch.0.path()).await?;
        let target = Steadily(bench.by_engine(1.1, 1.0));
        rows.push(Row::new(&format!("wake from disk, {name}"), &ours, &bare, target));
    }
    Ok(rows)
}

async fn wakes(bench: &Bench, dir: &Path) -> Result<(Vec<Duration>, Vec<Duration>)> {
    let (bare, project) = (Bare::new(bench.engine, Contents::of(bench.app)?, dir)?, &bench.project);
    let (seat, ours) =
        (bare.seat()?, Ours::start_in(TempDir::new_in(dir)?, Pool::Off, project).await?);
    let (mut wakes, mut by_hand) = (Vec::new(), Vec::new());
    for _ in 0..bench.runs {
        let (_, microvm) = ours.launch(project).await?;
        settle().await?;
        ours.suspend(&microvm).await?;
        ours.server.lose_process(microvm.summary.microvm_id).await;
        ours.stocked(bench.by_engine(1, 2)).await?;
        wakes.push(ours.wake(&microvm).await?);
        ours.terminate(&microvm).await?;
        ours.stocked(bench.by_engine(1, 2)).await?;
        by_hand.push(seat.time_wake().await?);
    }
    Ok((wakes, by_hand))
}

async fn cold_launches(bench: &Bench) -> Result<Row> {
    let (project, seat) = (&bench.project, bench.bare.seat()?);
    let ours = Ours::start(Pool::Off, project).await?;
    let (_, first) = ours.launch(project).await?;
    tokio::time::sleep(TRIAL).await;
    ours.terminate(&first).await?;
    let [mut launches, mut restores] = [const { Vec::new() }; 2];
    for _ in 0..bench.runs {
        ours.stocked(1).await?;
        bench.bare.evict()?;
        restores.push(seat.time_restore().await?);
        // That includes the base, which the two sides share on gVisor.
        bench.bare.evict()?;
        evict(&ours.server.agent_dir("templates"))?;
        settle().await?;
        let (time, microvm) = ours.launch(project).await?;
        launches.push(time);
        ours.terminate(&microvm).await?;
    }
    let target = Steadily(bench.by_engine(1.0, 0.7));
    Ok(Row::new("launch from a cold page cache, pool off", &launches, &restores, target))
}

/// A folder on a filesystem of one kind: that of the temporary folder, or else one in a file there.
struct Scratch(TempDir);

impl Scratch {
    fn new(name: &str, magic: i64) -> Result<Self> {
        let dir = TempDir::new()?;
        if rustix::fs::statfs(dir.path())?.f_type != magic {
            let path = dir.path();
            sh(&format!(
                "cd {path:?}; truncate -s 16G file; mkfs.{name} -q file; mount -o loop file ."
            ))?;
        }
        Ok(Self(dir))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = unmount(self.0.path(), UnmountFlags::DETACH);
    }
}
