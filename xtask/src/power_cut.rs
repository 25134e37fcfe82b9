//! Runs the two halves of the suite's power cut, in two boots of a nested VM on one disk.

use anyhow::{Result, ensure};

use crate::engines::Engine;
use crate::machine::Machine;
use crate::nested;

/// What the names of the two tests begin with.
pub(crate) const TESTS: &str = "faults::power_cut::";

/// `suite` is the command that runs the tests which are named after it.
pub(crate) fn run(machine: &Machine, engine: Engine, suite: &[String]) -> Result<()> {
    eprintln!("A power cut on {}", engine.name());
    let (mut words, disk) = (engine.install(machine, "python", true)?, nested::new_disk(machine)?);
    words.push(format!("HEARTH_TEST_POWER_CUT={}", disk.path().join("notes").display()));
    let boot = |half: &str| {
        let command = [&words[..], suite, &["--ignored".into(), format!("{TESTS}{half}")]].concat();
        nested::boot(machine, disk.path(), &machine.sh.current_dir(), &command)
    };
    ensure!(boot("before").is_err(), "the first half ended without a power cut");
    ensure!(boot("after")? == 0, "the power cut lost something on {}", engine.name());
    Ok(())
}
