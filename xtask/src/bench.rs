//! `cargo xtask bench`

use std::path::PathBuf;

use anyhow::Result;
use serde_json::Value;

use crate::engines::Engine;
use crate::machine::Machine;

const PARTS: [&str; 4] = ["launch", "inside", "build", "api"];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Measure only these
    #[arg(value_parser = PARTS, default_values = PARTS)]
    parts: Vec<String>,
    /// Measure only this engine
    #[arg(long)]
    engine: Option<Engine>,
    /// Also write the figures to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// How many launches and wakes to time [default: 100, or 30 when emulated]
    #[arg(long)]
    runs: Option<u32>,
}

pub(crate) fn run(machine: &Machine, args: &Args) -> Result<()> {
    machine.build("--all-targets")?;
    let (scratch, mut rows) = (machine.sh.create_temp_dir()?, Vec::<Value>::new());
    for engine in Engine::chosen(args.engine) {
        let file = scratch.path().join(engine.name());
        let runs = args.runs.unwrap_or(if engine.is_emulated()? { 30 } else { 100 });
        let start = [machine.program("bench"), runs.to_string(), file.display().to_string()];
        engine.run(machine, "python", &[[&start[..], &args.parts].concat()])?;
        rows.extend(serde_json::from_str::<Vec<Value>>(&machine.sh.read_file(file)?)?);
    }
    if let Some(file) = &args.json {
        std::fs::write(file, serde_json::to_string_pretty(&rows)?)?;
    }
    Ok(())
}
