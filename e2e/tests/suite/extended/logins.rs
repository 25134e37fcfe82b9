//! Pulls over TLS from a registry in the mock internet that asks who is there.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use hearth_e2e::{Daemon, output};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::internet::{self, PRIVATE};
use crate::harness::registry::{self, BUSY, Registry};
use crate::harness::{APP, SMALL_GUESTS, World, assert_fails, fixture, folder};

const IMAGE: &str = "registry.test/team/busy:latest";
const PASSWORD: &str = "open-sesame";
/// The user's name and the password, as Docker's file has them.
const DOCKER_LOGIN: &str =
    r#"{"auths": {"https://registry.test": {"auth": "b3duZXI6b3Blbi1zZXNhbWU="}}}"#;

struct Scene {
    world: World,
    keys: TempDir,
    _servers: (Registry, Daemon),
}

/// `auth` gives that part of the registry's configuration, from the folder of `fixtures/keys.sh`.
async fn scene(config: &str, auth: fn(&Path) -> Value) -> Scene {
    let (outside, keys) = (internet::connect(), fixture("keys"));
    let (buildah, dir) = (registry::buildah(), keys.path());
    let servers = outside.inside(|| {
        let tls = json!({ "certificate": dir.join("cert.pem"), "key": dir.join("key.pem") });
        let registry = Registry::start(443, json!({ "http": { "tls": tls }, "auth": auth(dir) }));
        let mut tokens = Command::new("openssl");
        tokens.args("s_server -WWW -port 8443 -cert cert.pem -key key.pem".split(' '));
        let tokens = Daemon::start(tokens.current_dir(dir), 8443);
        (registry, tokens)
    });
    // That server takes the query for a part of the file's name.
    let query = "token?scope=repository%3Ateam%2Fbusy%3Apull&service=test";
    let push_query =
        "token?account=owner&scope=repository%3Ateam%2Fbusy%3Apull%2Cpush&service=test";
    for name in [query, push_query] {
        fs::copy(dir.join("token"), dir.join(name)).unwrap();
    }
    registry::push(&buildah, BUSY, IMAGE, &format!("--creds owner:{PASSWORD}"));

    let mut world = World::in_this_network(SMALL_GUESTS);
    fs::write(dir.join("config.json"), DOCKER_LOGIN).unwrap();
    world.environment = vec![("SSL_CERT_FILE", dir.join("ca.pem")), ("DOCKER_CONFIG", dir.into())];
    world.reconfigure(config).await;
    Scene { world, keys, _servers: servers }
}

fn by_password(keys: &Path) -> Value {
    json!({ "htpasswd": { "realm": "test", "path": keys.join("htpasswd") } })
}

fn by_token(keys: &Path) -> Value {
    let (realm, bundle) = ("https://registry.test:8443/token", keys.join("ca.pem"));
    json!({ "token": { "realm": realm, "service": "test", "issuer": "test", "rootcertbundle": bundle } })
}

#[tokio::test]
async fn a_private_image_takes_the_accounts_login_and_never_the_servers() {
    let Scene { world, keys, .. } = &scene("", by_password).await;
    let login = || {
        let mut login = world.command();
        login.args(["registry", "login", "registry.test"]);
        login
    };
    let log_in_with = |password| {
        let dir = folder(&[("password", password)]);
        let piped = File::open(dir.path().join("password")).unwrap();
        output(login().args(["--username", "owner"]).stdin(piped)).unwrap();
    };
    let pull = || world.build_with(IMAGE, "");
    assert_fails(pull(), "run `hearth registry login registry.test`");
    log_in_with("wrong");
    assert_fails(
        pull(),
        "401 Unauthorized: authentication required. The account's login is that of owner",
    );
    log_in_with("open-sesame\r\n");
    let mut shown = pull().unwrap();
    for command in [&["registry", "ls", "--json"][..], &["image", "show", APP]] {
        shown += &world.hearth(command).unwrap();
    }
    assert!(shown.contains("owner") && !shown.contains(PASSWORD), "{shown}");

    let answer = format!(r#"{{"Username": "owner", "Secret": "{PASSWORD}"}}"#);
    let helped = folder(&[
        ("config.json", r#"{"credsStore": "own"}"#),
        (
            "docker-credential-own",
            &format!("#!/bin/sh\nread host; [ $host = registry.test ] && echo '{answer}'"),
        ),
    ]);
    let helper = helped.path().join("docker-credential-own");
    fs::set_permissions(helper, fs::Permissions::from_mode(0o755)).unwrap();
    for docker in [keys.path(), helped.path()] {
        world.hearth(&["registry", "logout", "registry.test"]).unwrap();
        assert_fails(pull(), "401 Unauthorized");
        output(login().env("DOCKER_CONFIG", docker).env("PATH", docker)).unwrap();
        pull().unwrap();
    }
}

#[tokio::test]
async fn a_public_image_takes_an_anonymous_token_and_a_trusted_certificate() {
    let mut scene = scene("", by_token).await;
    scene.world.build_with(IMAGE, "").unwrap();
    assert_fails(scene.world.build_with("elsewhere.test/team/busy:latest", ""), "certificate");

    scene.world.environment.clear();
    scene.world.reconfigure("").await;
    assert_fails(scene.world.build_with(IMAGE, ""), "certificate");
}

#[tokio::test]
async fn downloads_go_through_the_proxy_but_not_to_private_addresses() {
    let config = "proxy = 'http://host:word@127.0.0.1:3128'\nno_proxy = ['direct.test']";
    let Scene { world, .. } = &scene(config, by_token).await;
    let dir = folder(&[(
        "proxy.conf",
        "Port 3128\nListen 127.0.0.1\nBasicAuth host word\nLogLevel Connect\n",
    )]);
    let proxy = Daemon::start(
        Command::new("tinyproxy").arg("-dc").arg(dir.path().join("proxy.conf")),
        3128,
    );
    world.build_with(IMAGE, "").unwrap();
    for (host, cause) in
        [(PRIVATE[0], "egress policy does not open"), ("direct.test", "reaching direct.test")]
    {
        assert_fails(world.build_text(&format!("FROM scratch\nADD http://{host}/file /")), cause);
    }
    let log = proxy.log();
    assert!(
        log.contains("CONNECT registry.test:443") && log.contains("CONNECT registry.test:8443"),
        "{log}"
    );
    assert!(!log.contains(PRIVATE[0]) && !log.contains("direct.test"), "{log}");
}
