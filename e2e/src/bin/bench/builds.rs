//! Rebuilds. On gVisor also beside buildah, and on larger bases and contexts.

use std::time::{Duration, Instant};

use anyhow::Result;
use hearth_e2e::Buildah;
use hearth_images::Base;
use hearth_vmm_agent::EngineKind;

use crate::apps::{App, Project};
use crate::bare::{self, Seat};
use crate::machine::settle;
use crate::ours::{Ours, Pool};
use crate::report::{Row, Target};
use crate::{Bench, serverless};

/// No growth, to the precision that two medians of the same thing have.
const LARGE_BASE_TARGET: Target = Target::AtMost(1.1);
const MANY_FILES_TARGET: Target = Target::AtMost(12.0);
const FILE_COUNTS: [usize; 2] = [5_000, 50_000];

pub(crate) async fn measure(bench: &Bench) -> Result<Vec<Row>> {
    let (app, seat) = (Project::new("edited", App::Python)?, bench.bare.seat()?);
    let (ours, edits) = (Ours::start(Pool::On, &app).await?, bench.runs.div_ceil(10));
    if bench.engine == EngineKind::Gvisor {
        let commands = serverless::compare(&ours, &app, &seat, edits).await?;
        return Ok(compare(&ours, &app, &seat, edits).await?.into_iter().chain(commands).collect());
    }
    let [mut restores, mut rebuilds] = [const { Vec::new() }; 2];
    for edit in 0..edits {
        restores.push(seat.time_restore().await?);
        settle().await?;
        rebuilds.push(ours.rebuild(&app, edit).await?);
    }
    Ok(vec![Row::new("rebuild", &rebuilds, &restores, Target::None)])
}

async fn compare(ours: &Ours, app: &Project, bare: &Seat<'_>, edits: usize) -> Result<[Row; 3]> {
    let (buildah, large) = (Buildah::new()?, Project::ten_times(App::Python)?);
    let base = bare::runtime().bases().layer(Base::Python)?;
    buildah.import(&base.tree(), &Base::Python.reference())?;
    let [mut by_hand, mut small_base, mut large_base] = [const { Vec::new() }; 3];
    // The first round fills the caches.
    for edit in 0..=edits {
        app.edit(edit)?;
        let theirs = rebuild_by_hand(&buildah, app, bare).await?;
        settle().await?;
        let small = ours.rebuild(app, edit).await?;
        settle().await?;
        let large = ours.rebuild(&large, edit).await?;
        if edit > 0 {
            by_hand.push(theirs);
            small_base.push(small);
            large_base.push(large);
        }
    }
    let [mut few, mut many] = [const { Vec::new() }; 2];
    for edit in 0..edits.div_ceil(3) {
        for (count, times) in FILE_COUNTS.into_iter().zip([&mut few, &mut many]) {
            let project = with_files(count, edit)?;
            settle().await?;
            times.push(ours.rebuild(&project, edit).await?);
        }
    }
    Ok([
        Row::new("rebuild", &small_base, &by_hand, Target::AtMost(1.0)),
        Row::new("rebuild, base ten times the size", &large_base, &small_base, LARGE_BASE_TARGET),
        Row::new("build of 50,000 files, to 5,000", &many, &few, MANY_FILES_TARGET),
    ])
}

/// buildah's cached rebuild, and a bare cold start, checkpoint and restore.
async fn rebuild_by_hand(buildah: &Buildah, app: &Project, bare: &Seat<'_>) -> Result<Duration> {
    settle().await?;
    let started = Instant::now();
    buildah.build(app.dir.path(), "--layers")?;
    let mut time = started.elapsed();
    settle().await?;
    time += bare.time_build()?;
    Ok(time + bare.time_restore().await?)
}

/// With files of 1 KB that no earlier build has seen, a hundred to a folder.
fn with_files(count: usize, edit: usize) -> Result<Project> {
    let project = Project::new("files", App::Python)?;
    for number in 0..count {
        let dir = project.dir.path().join(format!("data/{}", number / 100));
        fs_err::create_dir_all(&dir)?;
        fs_err::write(
            dir.join(number.to_string()),
            format!("{edit:04} {number:014}\n").repeat(50),
        )?;
    }
    let file = project.dir.path().join("Dockerfile");
    fs_err::write(&file, fs_err::read_to_string(&file)? + "COPY data /data\n")?;
    Ok(project)
}
