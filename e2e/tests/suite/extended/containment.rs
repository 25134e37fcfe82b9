//! What a build cannot reach, keep or use up.

use std::fs;

use hearth_e2e::{Daemon, sh};

use crate::harness::internet::{self, HOST, NEIGHBOUR, PRIVATE};
use crate::harness::{APP, PROBE, SMALL_GUESTS, World, assert_fails, folder, launch_of};

const BASE: &str = "FROM hearth.internal/debian\nCMD [\"sleep\", \"999\"]";

#[test]
fn the_host_fetches_nothing_that_a_step_could_not() {
    let outside = internet::connect();
    let redirect = format!(
        "#!/bin/sh\nprintf 'Status: 302\\r\\nLocation: http://{}/file\\r\\n\\r\\n'",
        PRIVATE[4]
    );
    let site = folder(&[("file", "open"), ("cgi-bin/redirect", &redirect)]);
    let hosts = site.path().join("hosts");
    sh(&format!(
        "chmod -R 755 {:?}; echo {} inner.test >{hosts:?}; mount --bind {hosts:?} /etc/hosts",
        site.path(),
        PRIVATE[0]
    ))
    .unwrap();
    let servers = [outside.inside(|| Daemon::web(site.path())), Daemon::web(site.path())];
    let world = World::in_this_network(SMALL_GUESTS);
    let add = |url: &str| world.build_text(&format!("{BASE}\nADD {url} /"));

    let own = [
        HOST,
        NEIGHBOUR,
        "127.0.0.1",
        "2130706433",
        "0.0.0.0",
        "[::1]",
        "[::ffff:10.1.2.3]",
        "inner.test",
    ];
    for host in own.into_iter().chain(PRIVATE) {
        assert_fails(add(&format!("http://{host}/file")), "egress policy does not open");
    }
    assert_fails(add("http://files.test/cgi-bin/redirect"), "does not open 169.254.169.254");
    assert_fails(world.build_text("FROM inner.test/app"), "does not open inner.test");
    assert!(servers.iter().all(|server| !server.log().contains("/file")));

    add("http://files.test/file").unwrap();
    let wrong = format!("sha256:{:064}", 0);
    assert_fails(
        add(&format!("--checksum={wrong} http://files.test/file")),
        &format!("should be {wrong}"),
    );
}

#[test]
fn no_link_or_archive_leads_to_the_hosts_files() {
    let (world, host, dir) = (World::new(), folder(&[("own", "the host's")]), folder(&[]));
    let (host, dir) = (host.path(), dir.path());
    sh(&format!(
        "cd {dir:?}; ln -s {host:?} link; ln -s ../../../../../../../../..{host:?} climbing; mkdir plain; echo planted >plain/own
        tar -cf through.tar link; tar -rf through.tar --transform s/plain/link/ plain/own
        tar -Pcf dots.tar --transform s,plain,../../.., plain/own
        tar -Pcf absolute.tar --transform s,plain,{host:?}, plain/own
        ln plain/own plain/twin; tar -Pcf hard.tar --transform s,plain/own,{host:?}/own,RSh plain/own plain/twin; rm plain/twin
        mknod plain/disk b 8 0; setfattr -n trusted.overlay.redirect -v /etc plain
        tar --xattrs --xattrs-include='*' -cf devices.tar plain; rm plain/disk"
    ))
    .unwrap();
    let build = |steps: &str| {
        fs::write(dir.join("Dockerfile"), format!("{BASE}\n{steps}")).unwrap();
        world.build_with(dir, "")
    };
    for source in ["link/own", "climbing/own", &format!("../../../..{}/own", host.display())] {
        assert_fails(build(&format!("COPY {source} /")), "is not in the zip");
    }
    assert_fails(build("ADD dots.tar /"), "leads out of the archive");
    assert_fails(build("ADD hard.tar /"), "writing /plain/twin");
    build("ADD through.tar absolute.tar /\nCOPY . /all\nCOPY plain/own /all/climbing/").unwrap();
    assert_eq!(fs::read_to_string(host.join("own")).unwrap(), "the host's");

    let log = build("ADD devices.tar /").unwrap();
    for what in ["the device /plain/disk", "the attribute trusted.overlay.redirect of /plain"] {
        assert!(log.contains(&format!("Not preserved: {what}")), "{log}");
    }
    let layers = world.agent_dir("layers");
    sh(&format!(
        "! {{ find {layers:?} -type b; getfattr -hRm trusted {layers:?} 2>/dev/null; }} | grep ."
    ))
    .unwrap();
}

#[test]
fn a_secret_reaches_no_layer_snapshot_key_or_log() {
    const SECRET: &str = "b41f0c77-kept-from-all";
    let steps = "RUN --mount=type=secret,id=key --mount=type=secret,id=key,env=KEY \
        cat /run/secrets/key && echo \" and $KEY\" >&2 && echo ${#KEY} >/length";
    let (world, dir) = (World::new(), folder(&[("Dockerfile", &format!("{BASE}\n{steps}"))]));
    let build = |secret, options| {
        let file = folder(&[("key", secret)]);
        world
            .build_with(
                dir.path(),
                &format!("--secret id=key,src={}/key {options}", file.path().display()),
            )
            .unwrap()
    };
    let log = build(SECRET, "");
    assert!(log.contains("****") && !log.contains(SECRET), "{log}");
    sh(&format!("! grep -rl --devices=skip {SECRET} {:?}", world.data_dir())).unwrap();

    assert!(build("another", "").contains("Cached"));
    assert!(!build("another", "--no-cache").contains("Cached"));
    let required = format!("{BASE}\nRUN --mount=type=secret,id=key,required true");
    assert_fails(
        world.build_text(&required),
        "line 3: RUN --mount=type=secret,id=key,required true: the build was given no secret",
    );
}

#[tokio::test]
async fn a_build_past_a_limit_is_refused_and_the_last_version_serves_on() {
    let mut world = World::with_probe().await;
    world.reconfigure("build_mib = 8\nbuild_files = 100").await;
    let dir = folder(&[]);
    sh(&format!(
        "cd {:?}; mkdir many; (cd many; touch $(seq 200)); head -c 20M /dev/zero >large
        tar -czf many.tgz many; tar -czf large.tgz large; zip -qr many.zip many; zip -q large.zip large; rm -r many large",
        dir.path()
    ))
    .unwrap();
    for (name, limit) in [("many", "100 files at most"), ("large", "8 MiB at most")] {
        assert_fails(world.build_with(dir.path().join(format!("{name}.zip")), ""), limit);
        fs::write(dir.path().join("Dockerfile"), format!("{BASE}\nADD {name}.tgz /")).unwrap();
        assert_fails(world.build_with(dir.path(), ""), limit);
    }
    assert_fails(world.build_text(&format!("{BASE}\nRUN truncate -s 1G /large")), "8 MiB at most");

    world.reconfigure("build_seconds = 2").await;
    let endless = folder(&[("Dockerfile", &format!("{BASE}\nRUN sleep 999"))]);
    let built = world.build(PROBE, endless.path(), None).await;
    assert_fails(built, "line 3: RUN sleep 999: a build may take 2s at most");
    assert_eq!(world.probe().await.eval("6 * 7").await, 42);
    assert!(world.api.run(&launch_of(APP, None)).await.is_err());
}
