//! Builds the library in `../entropy`, for guest-init to embed.

use std::env;
use std::process::Command;

fn main() {
    let variable = |name| env::var(name).unwrap_or_else(|_| panic!("Cargo sets {name}"));
    let status = Command::new(variable("RUSTC"))
        .args(["../entropy/src/lib.rs", "--edition=2024", "--crate-type=cdylib"])
        .args(["-Copt-level=s", "-Cpanic=abort", "-Clto", "-Cstrip=symbols"])
        .args(["-Clink-args=-nostdlib -Wl,-z,nodelete", "--target", &variable("TARGET"), "-o"])
        .arg(variable("OUT_DIR") + "/entropy.so")
        .status()
        .expect("rustc can be started");
    assert!(status.success(), "the entropy library did not build");
    println!("cargo::rerun-if-changed=../entropy");
}
