//! Builds guest-init as a static program, for `hearth` to embed. So `cargo install` is enough.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn main() {
    let variable = |name| env::var(name).unwrap_or_else(|_| panic!("Cargo sets {name}"));
    // Above this script's own folder, so that a build and a run of the linter share the work.
    let (target, dir) =
        (variable("TARGET"), PathBuf::from(variable("OUT_DIR")).join("../../guest"));
    let status = Command::new(variable("CARGO"))
        .args(["build", "--locked", "--package", "hearth-guest-init", "--profile", "guest"])
        // With a target named, the flags below do not reach build scripts and macros.
        .args(["--target", &target, "--target-dir"])
        .arg(&dir)
        .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static\x1f-Crelocation-model=static")
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()
        .expect("Cargo can be started");
    assert!(status.success(), "guest-init did not build");

    let program = dir.join(target).join("guest/hearth-guest-init");
    println!("cargo::rustc-env=GUEST_INIT={}", program.display());
    for input in
        ["../entropy", "../guest-init", "../tree", "../protocol", "../Cargo.lock", "../Cargo.toml"]
    {
        println!("cargo::rerun-if-changed={input}");
    }
}
