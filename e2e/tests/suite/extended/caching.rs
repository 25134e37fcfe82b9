//! What a build takes from earlier ones, and what it must not.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::registry::mirrored;
use crate::harness::{APP, assert_fails, folder};

#[test]
fn a_cache_mount_never_outranks_a_newer_source() {
    let (_buildah, _mirror, world) = mirrored();
    // BusyBox compares whole seconds.
    let make = "if [ ! -e /cache/out ] || [ -n \"$(find source -newer /cache/out)\" ]; then cp source /cache/out; sleep 1; fi";
    let dockerfile = format!(
        "FROM busy\nARG ROUND\nRUN true\nCOPY source .\n\
         RUN --mount=type=cache,target=/cache {make}; echo -n x >>/cache/runs; cat /cache/out /cache/runs >/made"
    );
    let dir = folder(&[("Dockerfile", &dockerfile)]);
    for (source, options, made) in [
        ("A", "--build-arg ROUND=1", "Ax"),
        ("B", "--build-arg ROUND=1", "Bxx"),
        ("A", "--build-arg ROUND=2", "Axxx"),
        ("A", "--build-arg ROUND=2", "Axxx"),
        ("A", "--build-arg ROUND=2 --no-cache", "Ax"),
    ] {
        fs::write(dir.path().join("source"), source).unwrap();
        world.build_with(dir.path(), options).unwrap();
        assert!(world.contents().mentions(&format!("\"/made\" 100644 0:0 \"{made}\"")), "{made}");
    }
}

#[test]
fn a_stage_that_gives_the_same_files_again_reruns_nothing_after_it() {
    let (_buildah, _mirror, world) = mirrored();
    let dockerfile = "FROM busy AS first\nARG ROUND\nRUN echo $ROUND >/round; echo same >/same\nFROM busy\n\
        COPY --from=first /same /\nRUN --mount=from=first,source=/same,target=/bound tr a-z A-Z </bound";
    let dir = folder(&[("Dockerfile", dockerfile)]);
    let has_run = |options| world.build_with(dir.path(), options).unwrap().contains("SAME");
    assert_eq!(["--build-arg ROUND=1", "--build-arg ROUND=2"].map(has_run), [true, false]);
    assert_fails(
        world.build_text("FROM busy\nCOPY absent/*.jar /"),
        "\"absent\" is not in the zip",
    );
}

#[test]
fn an_interrupted_build_is_cancelled_and_frees_its_name() {
    let (_buildah, _mirror, world) = mirrored();
    let dir = folder(&[("Dockerfile", "FROM busy\nRUN echo waiting; sleep 999")]);
    let mut build = world.command();
    build.args(["image", "build", APP, "--memory=512"]).arg(dir.path()).stderr(Stdio::piped());
    let mut build = build.spawn().unwrap();
    let mut lines = BufReader::new(build.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line == "waiting"));
    kill_process(Pid::from_child(&build), Signal::INT).unwrap();
    assert_eq!(lines.last().unwrap(), "error: The build was cancelled.");
    assert!(!build.wait().unwrap().success());
    world.build_text("FROM busy").unwrap();
}
