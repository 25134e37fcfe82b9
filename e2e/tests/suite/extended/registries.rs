//! Pulls from a registry that stands in for Docker Hub.

use std::collections::HashMap;
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;

use hearth_e2e::{Buildah, output};
use serde_json::Value;

use crate::harness::image::Contents;
use crate::harness::registry::{BUSY, MIRRORED, Registry, derive, mirrored, push};
use crate::harness::{World, assert_fails, folder};

/// With both kinds of whiteout.
const STEPS: &str =
    "RUN rm /opt/file && rm -r /opt/tree && mkdir /opt/tree && touch /opt/tree/new\nUSER app";

fn assert_same(world: &World, buildah: &Buildah, image: &str) {
    assert_eq!(world.contents().differences(&Contents::in_buildah(buildah, image)), "");
}

fn first_layer(registry: &Registry, manifest: &str) -> String {
    let manifest: Value = fs::read_to_string(registry.file(manifest)).unwrap().parse().unwrap();
    manifest["layers"][0]["digest"].as_str().unwrap().into()
}

#[test]
fn a_tag_is_looked_up_at_each_build_and_a_digest_never_again() {
    let (buildah, mirror, world) = mirrored();
    let at = "127.0.0.1:5000/team/app:1";
    derive(&buildah, "old", STEPS);
    let digest = push(&buildah, "old", at, "");
    world.build_with("team/app:1", "").unwrap();
    assert_same(&world, &buildah, "old");

    derive(&buildah, "new", "RUN rm -r /opt/marked");
    let new = push(&buildah, "new", at, "--format oci --compression-format zstd");
    assert!(fs::read_to_string(mirror.file(&new)).unwrap().contains("tar+zstd"));
    let log = world.build_with("team/app:1", "").unwrap();
    assert!(!log.contains("layer 1 of 3") && log.contains("Fetching layer 3 of 3"), "{log}");
    assert_same(&world, &buildah, "new");
    assert_fails(world.build_with("team/app:2", ""), "404 Not Found: manifest unknown");

    drop(mirror);
    world.build_text(&format!("FROM team/app:1@{digest}")).unwrap();
    assert_same(&world, &buildah, "old");
}

#[test]
fn an_index_gives_the_image_for_this_host() {
    let (buildah, _mirror, world) = mirrored();
    let run = |arguments: &str| buildah.run(Path::new("/"), arguments).unwrap();
    let publish = |tag| {
        run(&format!(
            "manifest push --all --tls-verify=false index docker://127.0.0.1:5000/team/app:{tag}"
        ))
    };
    derive(&buildah, "foreign", "RUN touch /foreign");
    run("manifest create index");
    run("manifest add --arch arm64 index containers-storage:localhost/foreign");
    publish("foreign");
    run(&format!("manifest add index containers-storage:{BUSY}"));
    publish("both");

    world.build_with("team/app:both", "").unwrap();
    assert_same(&world, &buildah, BUSY);
    assert_fails(
        world.build_with("team/app:foreign", ""),
        "no image for linux/amd64, only for [linux/arm64]",
    );
}

#[test]
fn nothing_is_used_that_does_not_match_its_digest() {
    let (buildah, mirror, world) = mirrored();
    let digest = push(&buildah, BUSY, "127.0.0.1:5000/team/app", "");
    let manifest: Value = fs::read_to_string(mirror.file(&digest)).unwrap().parse().unwrap();
    let config = manifest["config"]["digest"].as_str().unwrap();
    // The last is in gzip's header, where a change spoils nothing else.
    for (part, before, after) in [
        (&*digest, &b"\"size\":"[..], &b"\"size\": "[..]),
        (config, b"999", b"998"),
        (&first_layer(&mirror, &digest), b"\x1f\x8b\x08\0\0", b"\x1f\x8b\x08\0\x01"),
    ] {
        let (file, whole) = (mirror.file(part), fs::read(mirror.file(part)).unwrap());
        let at = whole.windows(before.len()).position(|it| it == before).unwrap();
        fs::write(&file, [&whole[..at], after, &whole[at + before.len()..]].concat()).unwrap();
        assert_fails(world.build_with(format!("team/app@{digest}"), ""), part);
        fs::write(file, whole).unwrap();
    }
    world.build_with(format!("team/app@{digest}"), "").unwrap();
}

#[test]
fn builds_at_the_same_time_share_a_pull_and_a_step() {
    let (_buildah, mirror, world) = mirrored();
    let dir = folder(&[("Dockerfile", "FROM busy\nRUN echo stepped | tr a-z A-Z")]);
    let build = |name| {
        output(world.command().args(["image", "build", name, "--memory=512"]).arg(dir.path()))
            .unwrap()
            .1
    };
    let logs = std::thread::scope(|threads| {
        ["one", "two"].map(|name| threads.spawn(move || build(name))).map(|it| it.join().unwrap())
    });
    let count = |text| logs.concat().matches(text).count();
    assert_eq!((count("Fetching layer"), count("STEPPED")), (2, 1), "{logs:?}");
    let digest = logs[0].split("Using ").nth(1).unwrap().lines().next().unwrap();
    let fetch = format!("GET /v2/library/busy/blobs/{}", first_layer(&mirror, digest));
    assert_eq!(mirror.daemon.log().matches(&fetch).count(), 1);
}

/// Relays port 5001 to the mirror. It cuts all answers short, and turns away every other request
/// for each URL: counted together, layers that are fetched at once could share them unevenly.
fn relay_badly() {
    let listener = TcpListener::bind("127.0.0.1:5001").unwrap();
    std::thread::spawn(move || {
        let mut requests = HashMap::<String, u32>::new();
        for client in listener.incoming() {
            let mut client = client.unwrap();
            let lines = BufReader::new(&client).lines().map(Result::unwrap);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let count = requests.entry(head[0].clone()).or_default();
            *count += 1;
            if *count % 2 == 1 {
                client.write_all(b"HTTP/1.1 503 Busy\r\nconnection: close\r\n\r\n").unwrap();
                continue;
            }
            let mut mirror = TcpStream::connect("127.0.0.1:5000").unwrap();
            write!(mirror, "{}\r\nconnection: close\r\n\r\n", head.join("\r\n")).unwrap();
            std::io::copy(&mut mirror.take(1 << 20), &mut client).unwrap();
        }
    });
}

#[tokio::test]
async fn a_pull_outlasts_refusals_and_broken_connections() {
    let (buildah, mirror, mut world) = mirrored();
    relay_badly();
    world.reconfigure(&MIRRORED.replace("5000", "5001")).await;
    world.build_with("busy:latest", "").unwrap();
    assert_same(&world, &buildah, BUSY);
    assert!(mirror.daemon.log().contains("\" 206 "), "no download was taken up again");
}
