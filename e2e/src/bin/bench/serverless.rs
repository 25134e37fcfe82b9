//! The commands on a `serverless.yml`, each run as the program that users run.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use hearth_client::{Client, Settings};
use hearth_e2e::output;
use hearth_protocol::api::RunMicrovm;
use hearth_protocol::host::Change;
use hearth_protocol::token::DEFAULT_PORT;
use rustix::process::{Pid, Signal, kill_process};

use crate::apps::{App, MEMORY_MIB, Project};
use crate::bare::Seat;
use crate::machine::settle;
use crate::ours::Ours;
use crate::report::{Row, Target};

/// What watching, and the way through the session, may add to a rebuild.
const DEV_ALLOWANCE: Duration = Duration::from_millis(150);
const COMMAND_TARGET: Target = Target::AtMost(2.0);
const DEV_PORT: u16 = 9100;

pub(crate) async fn compare(
    ours: &Ours,
    app: &Project,
    bare: &Seat<'_>,
    runs: usize,
) -> Result<[Row; 3]> {
    let service = Project::new("service", App::Python)?;
    let sandbox =
        format!("artifact: ., minimumMemory: {MEMORY_MIB}, hooks: {{run: {{timeout: 30}}}}");
    fs_err::write(
        service.dir.path().join("serverless.yml"),
        format!("service: bench\nsandboxes: {{app: {{{sandbox}}}}}"),
    )?;
    let hearth = |arguments: &str| {
        let mut hearth = ours.server.command();
        hearth.current_dir(service.dir.path()).args(arguments.split(' '));
        hearth
    };

    output(&mut hearth("deploy"))?;
    let [mut restores, mut deploys, mut invokes] = [const { Vec::new() }; 3];
    for _ in 0..runs {
        restores.push(bare.time_restore().await?);
        for (arguments, times, says) in [
            ("deploy", &mut deploys, "No changes"),
            ("invoke --sandbox app", &mut invokes, "greeting"),
        ] {
            settle().await?;
            let started = Instant::now();
            let (printed, messages) = output(&mut hearth(arguments))?;
            times.push(started.elapsed());
            ensure!((printed + &messages).contains(says), "{arguments} did something else");
        }
    }

    let mut dev = hearth("dev").stderr(Stdio::piped()).spawn()?;
    let mut lines = BufReader::new(dev.stderr.take().context("dev has no output")?)
        .lines()
        .map_while(Result::ok);
    let mut wait_for = |text: &str| {
        lines.find(|line| line.contains(text)).with_context(|| format!("dev never said {text:?}"))
    };
    wait_for("API ready")?;
    let client = Client::new(Settings::for_dev(DEV_PORT, ours.client.region()))?;
    let [mut rebuilds, mut saves] = [const { Vec::new() }; 2];
    for edit in 0..runs {
        settle().await?;
        rebuilds.push(ours.rebuild(app, 1000 + edit).await? + DEV_ALLOWANCE);
        settle().await?;
        let (started, greeting) = (Instant::now(), service.edit(2000 + edit)?);
        wait_for("rebuilt in")?;
        let microvm = client
            .run(&RunMicrovm { image_identifier: "local".into(), ..RunMicrovm::default() })
            .await?;
        let answer =
            client.app(&microvm, DEFAULT_PORT).await?.get("/").send().await?.text().await?;
        saves.push(started.elapsed());
        ensure!(answer.contains(&greeting), "the old code answered: {answer}");
        client.change_and_wait(microvm.summary.microvm_id, Change::Terminate).await?;
    }
    kill_process(Pid::from_child(&dev), Signal::INT)?;
    dev.wait()?;
    Ok([
        Row::new("dev, from a save to its answer", &saves, &rebuilds, Target::AtMost(1.0)),
        Row::new("deploy with no change", &deploys, &restores, COMMAND_TARGET),
        Row::new("invoke", &invokes, &restores, COMMAND_TARGET),
    ])
}
