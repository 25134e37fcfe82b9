//! `cargo xtask demo`

use anyhow::Result;

use crate::engines;
use crate::machine::Machine;

pub(crate) fn run(machine: &Machine) -> Result<()> {
    machine.build("--bins")?;
    show(machine)
}

/// With what has been built.
pub(crate) fn show(machine: &Machine) -> Result<()> {
    machine.install(&engines::PACKAGES)?;
    machine.as_root([&machine.program("hearth"), "setup", "--bases", "python"]).run()?;
    Ok(machine.as_root([machine.program("demo")]).run()?)
}
