//! `cargo xtask test`

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::cmd;

use crate::engines::Engine;
use crate::machine::Machine;
use crate::{demo, tools};

/// The tests in modules of this name run on Firecracker only with `--full`.
const EXTENDED: &str = "extended::";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Run every end-to-end test on Firecracker too, and not just the core set
    #[arg(long)]
    full: bool,
    /// Run only the end-to-end tests, on this engine
    #[arg(long)]
    engine: Option<Engine>,
    /// Run only the end-to-end tests that have one of these in their name
    filters: Vec<String>,
}

pub(crate) fn run(machine: &Machine, args: &Args) -> Result<()> {
    machine.build()?;
    if args.engine.is_none() && args.filters.is_empty() {
        lint(machine)?;
        cmd!(machine.sh, "cargo test --locked --release --workspace --lib --bins").run()?;
        demo::run(machine)?;
    }
    let suite = build_suite(machine)?;
    for engine in Engine::chosen(args.engine) {
        let mut command = [std::slice::from_ref(&suite), &args.filters].concat();
        if engine == Engine::Firecracker && !args.full {
            command.extend(["--skip".into(), EXTENDED.into()]);
        }
        eprintln!("End-to-end tests on {}", engine.name());
        engine.run(machine, "debian,python,node", &command)?;
    }
    Ok(())
}

fn lint(machine: &Machine) -> Result<()> {
    let (sh, python) = (&machine.sh, tools::python(machine)?);
    cmd!(sh, "cargo fmt --all --check").run()?;
    cmd!(sh, "cargo clippy --locked --release --workspace --all-targets -- --deny warnings")
        .run()?;
    cmd!(sh, "{python}/ruff check").run()?;
    cmd!(sh, "{python}/ruff format --check").run()?;
    // One at a time, since several are named `app`.
    for file in cmd!(sh, "find examples -name *.py").read()?.lines() {
        cmd!(sh, "{python}/mypy --strict {file}").run()?;
    }
    Ok(())
}

/// Returns the path of the end-to-end suite's program.
fn build_suite(machine: &Machine) -> Result<String> {
    let build = cmd!(machine.sh, "cargo test --locked --release --workspace --test suite --no-run");
    let messages = build.arg("--message-format=json-render-diagnostics").read()?;
    let mut messages = messages.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let suite = messages
        .find(|message| message["target"]["name"] == "suite" && message["executable"].is_string());
    Ok(suite
        .as_ref()
        .and_then(|it| it["executable"].as_str())
        .context("Cargo built no suite")?
        .into())
}
