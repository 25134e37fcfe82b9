//! Scoped tokens and browser links.

use std::process::Command;

use hearth_e2e::{Daemon, is_emulated, output, seal, sh, source, until};
use hearth_protocol::token::TOKEN_HEADER;
use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::stranger;
use crate::harness::{SMALL_GUESTS, World, denial};

mod extended {
    use super::*;

    const ROUTES: [(&str, &str); 18] = [
        ("exec", "POST /exec"),
        ("exec", "POST /commands"),
        ("exec", "GET /commands"),
        ("exec", "GET /commands/cmd-0/output"),
        ("exec", "POST /commands/cmd-0/input"),
        ("exec", "POST /commands/cmd-0/signal"),
        ("exec", "POST /commands/cmd-0/resize"),
        ("read-files", "GET /files?path=/x"),
        ("read-files", "GET /files/stat?path=/x"),
        ("read-files", "GET /files/content?path=/x"),
        ("read-files", "GET /files/tree?path=/x"),
        ("read-files", "GET /files/watch?path=/nothing"),
        ("write-files", "PUT /files/content?path=/x"),
        ("write-files", "PUT /files/tree?path=/x"),
        ("write-files", "PUT /files/directory?path=/x"),
        ("write-files", "POST /files/move?from=/x&to=/y"),
        ("write-files", "DELETE /files?path=/y"),
        ("tunnel", "GET /tunnel?port=8080"),
    ];

    #[tokio::test]
    async fn a_scoped_token_opens_its_own_operations_on_its_own_microvm() {
        let world = World::with_probe().await;
        let (vm, other, http) = (world.probe().await, world.probe().await, stranger(&world));
        let ask = async |vm: &crate::harness::Vm, token: &str, route: &str| {
            let (method, path) = route.split_once(' ').unwrap();
            let request = http.request(
                method.parse::<Method>().unwrap(),
                format!("{}/hearth/v1{path}", vm.record.endpoint.url()),
            );
            let body =
                if method == "GET" { "" } else { r#"{"signal": "TERM", "rows": 1, "columns": 1}"# };
            request.header(TOKEN_HEADER, token).body(body).send().await.unwrap()
        };
        for allowed in ["exec", "read-files", "write-files", "tunnel", "usage", "keepalive"] {
            let token = world.ok(&format!("token {} --allow {allowed}", vm.id));
            for (needed, route) in ROUTES
                .into_iter()
                .chain([("usage", "GET /usage"), ("keepalive", "POST /keepalive")])
            {
                let answer: Value = ask(&vm, &token, route).await.json().await.unwrap();
                assert_eq!(
                    answer["code"] == "FORBIDDEN",
                    needed != allowed,
                    "{allowed}: {route}: {answer}"
                );
            }
            assert_eq!(denial(&ask(&other, &token, "GET /usage").await), (403, "UNAUTHORIZED"));
            assert_eq!(
                http.get(vm.record.endpoint.url())
                    .header(TOKEN_HEADER, &token)
                    .send()
                    .await
                    .unwrap()
                    .status(),
                404
            );
        }
        let narrow = world.ok(&format!("token {} --allow tunnel --port 5432", vm.id));
        assert_eq!(ask(&vm, &narrow, "GET /tunnel?port=8080").await.status(), 403);
        // With a token for its ports, the same path is the app's.
        let for_ports = world.ok(&format!("token {} --port all", vm.id));
        assert_eq!(
            ask(&vm, &for_ports, "GET /usage").await.json::<Value>().await.unwrap()["path"],
            "/hearth/v1/usage"
        );
    }

    #[tokio::test]
    async fn a_link_becomes_a_cookie_that_opens_one_port_and_that_the_app_never_sees() {
        let world = World::with_probe().await;
        let (vm, other, http) = (world.probe().await, world.probe().await, stranger(&world));
        let link = world.ok(&format!("link {} '/a b?é'", vm.id));
        let (origin, sealed) = link.split_once("/hearth/v1/links/").unwrap();
        assert!(
            !world.ok(&format!("link {} --port 9000", vm.id)).starts_with(&format!("{origin}/"))
        );

        let opened = http.get(&link).send().await.unwrap();
        assert_eq!(opened.headers()["location"], format!("{origin}/a%20b?%C3%A9"));
        let cookie = opened.headers()["set-cookie"].to_str().unwrap().split(';').next().unwrap();
        let get = |url: &str| http.get(url).header("cookie", format!("own=1; {cookie}"));
        vm.suspend().await;
        let seen =
            get(origin).header("x-aws-proxy-port", "9").send().await.unwrap().text().await.unwrap();
        assert!(seen.contains(r#""cookie": "own=1""#) && !seen.contains(sealed), "{seen}");

        for refused in [
            get(&other.record.endpoint.url()),
            get(&format!("{origin}/aws/lambda-microvms/runtime/v1/run")),
            get(origin).header("sec-fetch-site", "same-site"),
            get(origin).header("origin", other.record.endpoint.url()),
            get(origin).header("service-worker", "script"),
            http.get(origin).header(TOKEN_HEADER, sealed),
        ] {
            assert_eq!(denial(&refused.send().await.unwrap()), (403, "UNAUTHORIZED"));
        }
    }

    #[tokio::test]
    async fn chromium_opens_a_link_and_its_websocket_and_another_microvms_page_cannot() {
        if is_emulated() {
            return eprintln!(
                "skipped: Chromium is too slow under emulation, and the engine has no part in a link"
            );
        }
        seal().unwrap();
        let world = World::in_this_network(&format!("{SMALL_GUESTS}pool_mib = 0"));
        world.build("page", &source("e2e/apps/page"), None).await.unwrap();
        let [own, foreign] =
            ["own", "foreign"].map(|name| world.ok(&format!("run page --name {name}")));
        let (link, home) = (world.ok("link own /start"), TempDir::new().unwrap());
        let (origin, sealed) = link.split_once("/hearth/v1/links/").unwrap();
        let scoped = world.json("token own --allow read-files");
        let (endpoint, token) =
            (scoped["endpoint"].as_str().unwrap(), scoped["token"].as_str().unwrap());
        let next = world.ok(&format!("link foreign '/foreign#{origin},{endpoint},{token}'"));
        world.ok(&format!("exec own -- sh -c 'echo {next} >/next'"));

        // Chromium drops its connections whenever the host gains an address, as each new link does.
        until("a spare guest and two spare networks are made", async || {
            world.links().len() == 1 + 2 + 3
        })
        .await;
        tokio::time::sleep(std::time::Duration::from_millis(500)).await;
        let ipv6 = output(Command::new("ip").args(["-6", "-oneline", "address"])).unwrap().0;
        assert!(!ipv6.contains("hearth"), "{ipv6}");

        // As the docs have users do it.
        let authority = world.ok(&format!("env --data-dir {:?} --authority", world.data_dir()));
        std::fs::write(home.path().join("hearth.pem"), authority).unwrap();
        sh(&format!("cd {:?}; mkdir -p .pki/nssdb; certutil -d sql:.pki/nssdb -A -t C,, -n hearth -i hearth.pem", home.path())).unwrap();
        let mut chromium = Command::new("chromium");
        chromium.args([
            "--headless",
            "--disable-gpu",
            "--no-sandbox",
            "--no-first-run",
            "--no-proxy-server",
        ]);
        chromium.args([
            "--disable-background-networking",
            "--disable-component-update",
            "--remote-debugging-port=0",
        ]);
        let browser = Daemon::spawn(chromium.env("HOME", home.path()).arg(&link));

        let log = |id: &str| world.ok(&format!("logs {id}"));
        until("both pages have reported", async || log(&foreign).contains("report")).await;
        browser.interrupt();
        let report = |id: &str| {
            log(id)
                .lines()
                .find_map(|it| it.strip_prefix("report "))
                .unwrap()
                .parse::<Value>()
                .unwrap()
        };
        assert_eq!(
            report(&own),
            json!({ "address": format!("{origin}/start"), "cookies": "own=1", "socket": "open" })
        );
        assert_eq!(report(&foreign), json!({ "socket": "refused", "file": format!("{own}\n") }));
        assert!(log(&own).contains("Cookie: own=1") && !log(&own).contains("/intrusion"));
        assert!(!(log(&own) + &log(&foreign)).contains(sealed));
    }
}
