//! `cargo xtask fuzz`

use anyhow::{Result, ensure};
use xshell::cmd;

use crate::machine::Machine;
use crate::tools;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// For each target
    #[arg(long, default_value_t = 600)]
    seconds: u32,
    /// Those of fuzz/src/bin to run [default: all]
    targets: Vec<String>,
}

pub(crate) fn run(machine: &Machine, args: &Args) -> Result<()> {
    let (sh, fuzz, dir) =
        (&machine.sh, tools::cargo_fuzz(machine)?, machine.tools_dir()?.join("fuzz"));
    sh.copy_file("Cargo.lock", "fuzz/Cargo.lock")?;
    // Sanitizers need a nightly compiler, and the readers have no unsafe code.
    cmd!(
        sh,
        "{fuzz} build --sanitizer=none --codegen-units=16 --debug-assertions --target-dir={dir}"
    )
    .run()?;
    let targets = match &args.targets[..] {
        [] => cmd!(sh, "{fuzz} list").read()?.lines().map(String::from).collect(),
        chosen => chosen.to_vec(),
    };

    let checkout = sh.current_dir();
    let _inside = sh.push_dir(sh.create_dir(dir.join("corpus"))?);
    cmd!(sh, "sh -e {checkout}/fuzz/seed.sh {checkout}").run()?;
    let (programs, seconds) =
        (dir.join("x86_64-unknown-linux-gnu/release"), args.seconds.to_string());
    for target in targets {
        let run = cmd!(
            sh,
            "{programs}/{target} -max_total_time={seconds} -timeout=20 -print_final_stats=1 {target}"
        );
        ensure!(
            run.run().is_ok(),
            "{target} has failed; its input is in {}",
            sh.current_dir().display()
        );
    }
    Ok(())
}
