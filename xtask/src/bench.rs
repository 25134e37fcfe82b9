//! `cargo xtask bench`

use std::path::PathBuf;

use anyhow::Result;
use serde_json::Value;

use crate::engines::{self, Engine};
use crate::machine::Machine;
use crate::tools;

const PARTS: [&str; 10] =
    ["launch", "disk", "burst", "size", "crowd", "proxy", "inside", "build", "api", "cluster"];
const APPS: [&str; 3] = ["python", "node", "static"];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Measure only these
    #[arg(value_parser = PARTS, default_values = PARTS)]
    parts: Vec<String>,
    /// Measure only this engine
    #[arg(long)]
    engine: Option<Engine>,
    /// Measure only with this app
    #[arg(long, value_parser = APPS, default_values = APPS)]
    app: Vec<String>,
    /// Also write the figures to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// How many launches and wakes to time [default: 100, or 30 when emulated]
    #[arg(long)]
    runs: Option<u32>,
}

pub(crate) fn run(machine: &Machine, args: &Args) -> Result<()> {
    machine.build("--all-targets")?;
    machine.install(&["wrk", "xfsprogs"])?;
    let app = tools::go_app(machine, "static-app", "e2e/apps/bench/static.go")?;
    // Unpacked, since installing it would start it as a service.
    let nginx = tools::debian(machine, "nginx", "nginx")?;
    let settings = [
        format!("HEARTH_TEST_STATIC_APP={}", app.display()),
        format!("HEARTH_TEST_STORES={}", tools::stores(machine)?.display()),
        format!("HEARTH_TEST_NGINX={}", nginx.display()),
    ];
    let (scratch, mut rows) = (machine.sh.create_temp_dir()?, Vec::<Value>::new());
    for engine in Engine::chosen(args.engine) {
        let file = scratch.path().join(engine.name());
        let runs = args.runs.unwrap_or(if engine.is_emulated()? { 30 } else { 100 });
        let start = [machine.program("bench"), runs.to_string(), file.display().to_string()];
        engine.run(
            machine,
            engines::BASES,
            &[[&settings[..], &start, &args.app, &args.parts].concat()],
        )?;
        rows.extend(serde_json::from_str::<Vec<Value>>(&machine.sh.read_file(file)?)?);
    }
    if let Some(file) = &args.json {
        std::fs::write(file, serde_json::to_string_pretty(&rows)?)?;
    }
    Ok(())
}
