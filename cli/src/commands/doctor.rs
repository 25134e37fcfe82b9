//! `hearth doctor`

use anyhow::{Result, ensure};
use hearth_vmm_agent::kvm_obstacle;

use crate::host::EngineArgs;
use crate::terminal;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    engine: EngineArgs,
}

pub(crate) fn run(args: &Args) -> Result<()> {
    let engine = args.engine.engine();
    match kvm_obstacle().filter(|_| args.engine.named().is_none()) {
        Some(obstacle) => terminal::print(format_args!("Engine: {engine}, since {obstacle}"))?,
        None => terminal::print(format_args!("Engine: {engine}"))?,
    }
    let checks = args.engine.runtime()?.checks(engine);
    for check in &checks {
        match &check.problem {
            None => terminal::print(format_args!("ok    {}", check.subject))?,
            Some(problem) if check.is_vital => terminal::print(format_args!("FAIL  {problem}"))?,
            Some(problem) => terminal::print(format_args!("note  {problem}"))?,
        }
    }
    let is_fit = checks.iter().all(|check| check.problem.is_none() || !check.is_vital);
    ensure!(is_fit, "this host cannot run {engine} yet");
    Ok(())
}
