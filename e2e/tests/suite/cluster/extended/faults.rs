//! Two control planes and three hosts, of which one part after another fails.

use std::time::Duration;

use hearth_client::App;
use hearth_e2e::until;
use hearth_protocol::api::MicrovmState::{Running, Suspended};
use hearth_protocol::inside::{CommandEvent, Exec};
use reqwest::{Method, Response};
use rustix::process::Signal;
use serde_json::Value;

use crate::cluster::{Cluster, is_too_much_to_emulate};
use crate::harness::{Vm, denial};

const HOST_LOST: &str = "Its host was lost.";

/// A microVM that counts its requests, so that a second copy or an earlier state would show.
struct Counter {
    vm: Vm,
    count: u64,
    memory: Value,
}

impl Counter {
    async fn new(vm: Vm) -> Self {
        vm.eval("count = 0\nNone").await;
        Self { memory: vm.remember().await, vm, count: 0 }
    }

    /// On the same host.
    async fn sibling(&self, cluster: &Cluster) -> Self {
        Self::new(cluster.find(&cluster.ok(&format!("fork {}", self.vm.id))).await).await
    }

    async fn tick(&mut self, cluster: &Cluster, app: &App) {
        let answer = bump(app).await;
        assert_eq!(answer.status(), 200, "{:?}", denial(&answer));
        self.count += 1;
        assert_eq!(answer.text().await.unwrap(), self.count.to_string());
        assert!(cluster.runners(self.vm.id).len() <= 1, "it runs twice");
    }

    /// Through a new connection, and with all its memory and files.
    async fn is_whole(&mut self, cluster: &Cluster) {
        self.vm.app = cluster.new_client_of(&self.vm).await;
        self.tick(cluster, &self.vm.app.clone()).await;
        assert_eq!(self.vm.recall().await, self.memory);
    }

    async fn put_away(&self, cluster: &Cluster) {
        self.vm.suspend().await;
        cluster.await_upload(&self.vm).await;
    }
}

async fn bump(app: &App) -> Response {
    app.request(Method::POST, "/eval").body("count += 1\ncount").send().await.unwrap()
}

#[tokio::test]
async fn the_sdk_flow_passes_and_no_fault_runs_a_microvm_twice_or_loses_uploaded_state() {
    if is_too_much_to_emulate() {
        return;
    }
    let mut cluster = Cluster::start(2, &["a", "b", "c"]);
    cluster.script("boto3_main_job.py", &[]);
    cluster.build_probe(60).await;
    let mut kept = Counter::new(cluster.probe().await).await;

    a_control_plane_is_killed(&mut cluster, &mut kept).await;
    an_agent_is_killed(&mut cluster, &mut kept).await;
    an_agent_is_cut_off(&mut cluster, &mut kept).await;
    postgres_restarts(&mut cluster, &mut kept).await;
    a_host_is_drained(&mut cluster, &mut kept).await;
}

async fn a_control_plane_is_killed(cluster: &mut Cluster, kept: &mut Counter) {
    for round in 0..2 {
        let plane = if round == 0 { &mut *cluster.world } else { &mut cluster.other_planes[0] };
        plane.stop(Signal::KILL).unwrap();
        tokio::time::sleep(Duration::from_millis(100)).await;
        kept.put_away(cluster).await;
        kept.is_whole(cluster).await;
        cluster.probe().await.eval("1").await;
        let plane = if round == 0 { &mut *cluster.world } else { &mut cluster.other_planes[0] };
        plane.revive().unwrap();
    }
}

/// Its guests outlive it, as they do any crash.
async fn an_agent_is_killed(cluster: &mut Cluster, kept: &mut Counter) {
    let (host, running, unasked) =
        (cluster.host_of(&kept.vm).await, kept.sibling(cluster).await, kept.sibling(cluster).await);
    kept.put_away(cluster).await;
    unasked.put_away(cluster).await;
    cluster.agent(&host).stop(Signal::KILL).unwrap();

    kept.is_whole(cluster).await;
    assert_ne!(cluster.host_of(&kept.vm).await, host);
    assert_eq!(running.vm.end().await, HOST_LOST);
    until("the other has moved too", async || cluster.host_of(&unasked.vm).await != host).await;
    assert_eq!(
        (unasked.vm.state().await, cluster.runners(running.vm.id)),
        (Suspended, vec![&*host])
    );

    cluster.agent(&host).revive().unwrap();
    await_emptying(cluster, &host).await;
    kept.is_whole(cluster).await;
}

/// Clients still reach it, and nothing else does.
async fn an_agent_is_cut_off(cluster: &mut Cluster, kept: &mut Counter) {
    let (host, mut running) = (cluster.host_of(&kept.vm).await, kept.sibling(cluster).await);
    kept.put_away(cluster).await;
    cluster.balance_over(|it| it == host);
    let [to_running, to_kept] =
        [cluster.new_client_of(&running.vm).await, cluster.new_client_of(&kept.vm).await];
    cluster
        .agent(&host)
        .machine()
        .filter("tcp dport 443 accept; tcp sport 443 accept; drop")
        .unwrap();

    assert_eq!(denial(&bump(&to_kept).await), (502, "MICROVM_CONNECT_FAILED"));
    running.tick(cluster, &to_running).await;
    assert_eq!(running.vm.end().await, HOST_LOST);
    cluster.balance_over(|it| it != host);
    kept.is_whole(cluster).await;

    // It still has the state from before, and must not wake that.
    cluster.agent(&host).machine().filter("").unwrap();
    kept.tick(cluster, &to_kept).await;
    await_emptying(cluster, &host).await;
    assert_eq!(denial(&bump(&to_running).await), (502, "MICROVM_CONNECT_FAILED"));
}

/// For longer than a host may be silent, and for part of that with no control plane.
async fn postgres_restarts(cluster: &mut Cluster, kept: &mut Counter) {
    let (host, mut published) = (cluster.host_of(&kept.vm).await, kept.sibling(cluster).await);
    published.put_away(cluster).await;
    let stranger =
        cluster.agents.iter().map(|it| it.machine().name.clone()).find(|it| *it != host).unwrap();
    cluster.balance_over(|it| it == stranger);
    let app = cluster.new_client_of(&kept.vm).await;

    cluster.site.postgres.stop();
    kept.tick(cluster, &app).await;
    cluster.world.stop(Signal::KILL).unwrap();
    cluster.other_planes[0].stop(Signal::KILL).unwrap();
    cluster.agent(&host).reload().unwrap();
    for _ in 0..6 {
        tokio::time::sleep(Duration::from_secs(1)).await;
        kept.tick(cluster, &app).await;
    }
    cluster.site.postgres.start().unwrap();
    cluster.world.revive().unwrap();
    cluster.other_planes[0].revive().unwrap();
    cluster.await_host(&host, "UP").await;

    let app = cluster.new_client_of(&published.vm).await;
    cluster.site.postgres.stop();
    let held = tokio::spawn(async move { bump(&app).await.text().await.unwrap() });
    tokio::time::sleep(Duration::from_secs(6)).await;
    assert!(!held.is_finished() && cluster.runners(published.vm.id).is_empty());
    cluster.site.postgres.start().unwrap();
    assert_eq!(held.await.unwrap(), "1");
    published.count = 1;
    published.is_whole(cluster).await;
    kept.is_whole(cluster).await;
    assert_eq!((kept.vm.state().await, cluster.host_of(&kept.vm).await), (Running, host));
}

async fn a_host_is_drained(cluster: &mut Cluster, kept: &mut Counter) {
    let (host, mut resting) = (cluster.host_of(&kept.vm).await, kept.sibling(cluster).await);
    resting.vm.suspend().await;
    let command =
        ["sh", "-c", "until [ -e /go ]; do sleep 0.1; done; exit 7"].map(Into::into).into();
    let mut command =
        kept.vm.inside().await.exec(&Exec { command, ..Exec::default() }).await.unwrap();
    let mut apps = Vec::new();
    for name in ["a", "b", "c"] {
        cluster.balance_over(|it| it == name);
        apps.push(cluster.new_client_of(&kept.vm).await);
        kept.tick(cluster, &apps[apps.len() - 1]).await;
    }
    assert!(
        cluster
            .operate(&format!("host rm {host}"))
            .unwrap_err()
            .to_string()
            .contains("drain it first")
    );

    let mut drain = cluster.command();
    let mut drain = drain
        .args(["host", "drain", &host, "--config"])
        .arg(cluster.config_file())
        .spawn()
        .unwrap();
    for app in apps.iter().cycle() {
        kept.tick(cluster, app).await;
        if drain.try_wait().unwrap().is_some() {
            break;
        }
    }
    assert!(drain.wait().unwrap().success());
    kept.vm.eval("Path('/go').touch()").await;
    assert!(matches!(command.next().await.unwrap(), CommandEvent::Exit(exit) if exit.code == 7));
    assert_eq!(resting.vm.state().await, Suspended);

    cluster.operate(&format!("host rm {host}")).unwrap();
    assert!(!cluster.agent(&host).wait().unwrap());
    cluster.balance_over(|_| true);
    kept.is_whole(cluster).await;
    resting.is_whole(cluster).await;
}

/// It ends what is no longer its own, and is of use again.
async fn await_emptying(cluster: &mut Cluster, host: &str) {
    until("it has no microVM", async || cluster.agent(host).listing("microvms").is_empty()).await;
    cluster.await_host(host, "UP").await;
    cluster.balance_over(|_| true);
}
