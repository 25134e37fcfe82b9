//! What may join a cluster, and what is told why it may not.

use hearth_client::Object;
use hearth_e2e::cluster::{BUCKET, JOIN_TOKEN, S3_PORT, Site};
use hearth_e2e::{Daemon, Role, Server, output, setting, sh};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::cluster::{Cluster, is_too_much_to_emulate};
use crate::harness::{PROBE, World, assert_fails, launch_of};

#[tokio::test]
async fn a_single_machines_folder_becomes_the_first_host_with_all_that_it_had() {
    let mut single = World::with_probe().await;
    let (vm, key) = (single.probe().await, single.settings().key_id);
    let state = vm.remember().await;
    single.api.put_object("kept", Object::of(b"as it was").unwrap()).await.unwrap();
    let dir = TempDir::new().unwrap();
    let config = dir.path().join("cluster.toml");
    let import = format!("import --config {}", config.display());
    std::fs::write(&config, "endpoint_domain = 'vm.test'").unwrap();
    assert_fails(single.operate(&import), "another server is using");
    assert!(single.stop(Signal::TERM).unwrap());

    let site = Site::new(1).unwrap();
    std::fs::write(&config, site.plane_config()).unwrap();
    single.operate(&import).unwrap();
    assert_fails(single.operate("serve"), "belongs to a host of a cluster");
    let mut cluster = Cluster::on(site);
    std::fs::rename(single.data_dir(), dir.path().join("data")).unwrap();
    cluster.add(Server::new(Role::Agent(cluster.site.machine("old").unwrap()), dir));

    assert_eq!(cluster.settings().key_id, key);
    assert_eq!(cluster.api.object("kept").await.unwrap().unwrap(), b"as it was");
    let vm = cluster.find(&vm.id.to_string()).await;
    assert_eq!(vm.recall().await, state);
    cluster.add(cluster.site.agent("new").unwrap());
    cluster.operate("host drain old").unwrap();
    assert_eq!((vm.recall().await, cluster.host_of(&vm).await), (state, "new".into()));
    assert_eq!(cluster.probe().await.eval("1 + 1").await, 2);
}

#[tokio::test]
async fn a_wrong_token_database_bucket_or_processor_is_named() {
    if is_too_much_to_emulate() {
        return;
    }
    let mut cluster = Cluster::start(1, &["a"]);
    let (plane, agent, scratch) =
        (cluster.site.plane_config(), cluster.site.agent_config(), TempDir::new().unwrap());
    let machine = cluster.site.machine("stranger").unwrap();
    for (command, config, cause) in [
        (
            "agent",
            agent.replace(JOIN_TOKEN, &"x".repeat(32)),
            "the join token is not the control plane's",
        ),
        ("agent", agent.replace(JOIN_TOKEN, "short"), "32 characters at least"),
        ("agent", agent.replace("9401", "9"), ":9: Connection refused"),
        (
            "control-plane",
            plane.replace("hearth@", "nobody:hunter2@"),
            r#"role "nobody" does not exist"#,
        ),
        (
            "control-plane",
            plane.replace("/postgres'", ":9/postgres'"),
            "the database at 10.77.0.1:9/postgres",
        ),
        (
            "control-plane",
            plane.replace(&S3_PORT.to_string(), "9"),
            &format!("writing to the bucket {BUCKET}"),
        ),
        (
            "control-plane",
            plane.replace("/postgres'", "/template1'"),
            "a cluster with another database",
        ),
        ("control-plane", plane.replace("not-a-secret", "hunter2"), "SignatureDoesNotMatch"),
        (
            "control-plane",
            plane.replace("endpoint_domain = 'vm.test'", ""),
            "needs endpoint_domain",
        ),
    ] {
        std::fs::write(scratch.path().join("config"), config).unwrap();
        let mut start = Server::program();
        start.args([command, "--config", "config"]).current_dir(&scratch);
        if command == "agent" {
            start.args(["--data-dir", "data", "--engine", &setting("HEARTH_TEST_ENGINE").unwrap()]);
        }
        let error = output(machine.host(&mut start)).unwrap_err().to_string();
        assert!(
            error.contains(cause) && !error.contains("hunter2"),
            "{cause:?} is not in: {error}"
        );
    }

    cluster.build_probe(60).await;
    let (vm, older) = (cluster.probe().await, scratch.path().join("cpuinfo"));
    sh(&format!("sed 's/ sse4_2//; s/^model\t.*/model : 0/' /proc/cpuinfo >{older:?}; mount --bind {older:?} /proc/cpuinfo")).unwrap();
    cluster.add(cluster.site.agent("older").unwrap());
    let mut drain =
        Daemon::spawn(cluster.typed("host drain a --config").arg(cluster.config_file()));
    drain.prints(r#"this processor lacks ["sse4_2"]"#);
    assert_fails(
        cluster.api.run(&launch_of(PROBE, None)).await,
        r#"older: the snapshot was made on"#,
    );
    assert_eq!(
        vm.eval("[it[0] for it in hooks if it[0] == 'suspend']").await,
        serde_json::json!([])
    );
}
