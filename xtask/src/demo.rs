//! `cargo xtask demo`

use anyhow::Result;

use crate::engines;
use crate::machine::Machine;

pub(crate) fn run(machine: &Machine) -> Result<()> {
    machine.install(&engines::PACKAGES)?;
    machine.build()?;
    machine.as_root([&machine.program("hearth"), "setup", "--bases", "python"]).run()?;
    Ok(machine.as_root([machine.program("demo")]).run()?)
}
