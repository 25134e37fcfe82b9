//! The server's start: what it refuses, and what it keeps private.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use hearth_e2e::{Server, seal, setting};
use tempfile::TempDir;

use crate::harness::{World, folder};

const NOBODY: u32 = 65534;

fn serve(data_dir: &Path) -> Command {
    let mut serve = Server::program();
    serve
        .args(["serve", "--engine", &setting("HEARTH_TEST_ENGINE").unwrap(), "--data-dir"])
        .arg(data_dir);
    serve
}

#[track_caller]
fn assert_refuses(command: &mut Command, words: &[&str]) {
    let output = command.output().unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(!output.status.success() && words.iter().all(|word| said.contains(word)), "{said}");
}

/// A copy of `hearth` that an ordinary user can reach, run as one.
fn as_nobody(dir: &Path) -> Command {
    fs::set_permissions(dir, fs::Permissions::from_mode(0o755)).unwrap();
    let copy = dir.join("hearth");
    if !copy.exists() {
        // By another process, since a file that any thread here has open for writing cannot be run.
        Command::new("cp").arg(Server::program().get_program()).arg(&copy).status().unwrap();
    }
    let mut command = Command::new(copy);
    command.uid(NOBODY).gid(NOBODY).current_dir("/");
    command
}

#[test]
fn a_start_that_cannot_work_names_the_cause_and_the_cure_and_makes_nothing() {
    seal().unwrap();
    let scratch = folder(&[("typo.toml", "burst_facter = 2"), ("used/notes.txt", "")]);
    let data = scratch.path().join("data");

    assert_refuses(
        as_nobody(scratch.path()).arg("serve").arg("--data-dir").arg(&data),
        &["needs root", "sudo"],
    );
    let elsewhere = scratch.path().join("home");
    assert_refuses(
        serve(&data).env("HEARTH_HOME", &elsewhere),
        &["is missing", "sudo hearth setup"],
    );
    assert_refuses(
        Server::program().arg("doctor").env("HEARTH_HOME", &elsewhere),
        &["FAIL", "sudo hearth setup"],
    );
    for (address, cure) in [("127.0.0.1:9400", "--listen"), ("0.0.0.0:443", "endpoint_port")] {
        let _busy = TcpListener::bind(address).unwrap();
        assert_refuses(&mut serve(&data), &["is in use", cure]);
    }
    assert_refuses(
        serve(&data).args(["--listen", "0.0.0.0:9400"]),
        &["needs TLS", "endpoint_domain"],
    );
    assert_refuses(
        serve(&data).arg("--config").arg(scratch.path().join("typo.toml")),
        &["line 1", "burst_factor"],
    );
    assert_refuses(&mut serve(&scratch.path().join("used")), &["not Hearth's"]);
    assert_refuses(
        Server::program().args(["env", "--data-dir"]).arg(&data),
        &["no server has started"],
    );
    assert_refuses(Server::program().arg("ls").env_clear(), &["hearth env"]);
    assert!(!data.exists() && !elsewhere.exists());
    assert!(Server::program().arg("doctor").output().unwrap().status.success());
}

#[test]
fn the_data_folder_is_private_and_clients_need_no_root() {
    let (mut world, scratch) = (World::new(), TempDir::new().unwrap());
    let data = world.data_dir();
    assert_eq!(fs::metadata(&data).unwrap().permissions().mode() & 0o777, 0o700);
    assert_refuses(as_nobody(scratch.path()).arg("env"), &["needs root"]);
    let listed =
        world.configure(&mut as_nobody(scratch.path())).args(["ls", "--json"]).output().unwrap();
    assert_eq!(listed.stdout, b"[]\n", "{listed:?}");
    assert_refuses(
        world.configure(&mut Server::program()).arg("ls").env("AWS_SECRET_ACCESS_KEY", "x"),
        &["InvalidSignatureException"],
    );

    fs::write(scratch.path().join("port.toml"), "endpoint_port = 8443").unwrap();
    let mut second = serve(&data);
    second.args(["--listen", "127.0.0.1:9401", "--config"]).arg(scratch.path().join("port.toml"));
    assert_refuses(&mut second, &["another server is using"]);

    world.stop(rustix::process::Signal::TERM).unwrap();
    assert_refuses(
        world.configure(&mut Server::program()).arg("ls"),
        &["is `hearth serve` running?"],
    );
    let other = if world.ready.contains("gvisor") { "firecracker" } else { "gvisor" };
    assert_refuses(
        Server::program().args(["serve", "--engine", other, "--data-dir"]).arg(&data),
        &["holds snapshots for"],
    );
    fs::write(data.join("hearth.json"), r#"{"format": 99, "engine": "gvisor"}"#).unwrap();
    assert_refuses(&mut serve(&data), &["newer Hearth"]);
}
