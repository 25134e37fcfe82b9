//! Where a guest can go.

use std::net::TcpStream;

use hearth_e2e::sh;
use hearth_protocol::guest::GATEWAY_ADDRESS;
use serde_json::json;

use crate::harness::internet::{self, HOST, NEIGHBOUR, PORT, PRIVATE, PUBLIC};
use crate::harness::{SMALL_GUESTS, World, folder};

#[tokio::test]
async fn a_guest_reaches_the_internet_by_name_and_nothing_nearer() {
    internet::connect();
    let world = World::in_this_network(SMALL_GUESTS);
    world.build_probe(60).await;
    let (vm, other) = (world.probe().await, world.probe().await);
    other.eval(&format!("door = socket.create_server(('', {PORT}))\nNone")).await;

    let mut closed: Vec<String> =
        [HOST, NEIGHBOUR].into_iter().chain(PRIVATE).map(String::from).collect();
    for address in &closed {
        TcpStream::connect((address.as_str(), PORT)).expect("the host itself reaches the mock");
    }
    // Both ends of every guest's link to the host, and so the only ways to another guest.
    closed.extend(
        (0..16).map(|last| format!("198.19.0.{last}")).chain([GATEWAY_ADDRESS.to_string()]),
    );
    let reached = format!("[host for host in {closed:?} if reach(host, {PORT})]");

    let by_name = format!("[socket.gethostbyname('example.test'), reach('example.test', {PORT})]");
    for _ in 0..2 {
        assert_eq!(vm.eval(&by_name).await, json!([PUBLIC, true]));
        assert_eq!(vm.eval(&reached).await, json!([]));
        // The same again in the new network of a wake from disk.
        vm.suspend().await;
        world.lose_kept_process(&vm).await;
    }

    // The rules are the guest's own, so they outlast the host's.
    sh("nft flush ruleset; nft 'table ip own { chain out { type nat hook postrouting priority 100; masquerade; }; }'").unwrap();
    assert_eq!(vm.eval(&by_name).await, json!([PUBLIC, true]));
    assert_eq!(vm.eval(&reached).await, json!([]));
}

#[tokio::test]
async fn a_build_step_has_the_same_network() {
    internet::connect();
    let world = World::in_this_network(SMALL_GUESTS);
    let knock = |host: &str| format!("bash -c ': </dev/tcp/{host}/{PORT}' && echo {host} is open");
    let dockerfile = format!(
        "FROM hearth.internal/python\nRUN {}; {}\nCMD true",
        knock("example.test"),
        knock(PRIVATE[4])
    );
    let error = world
        .build("knock", folder(&[("Dockerfile", &dockerfile)]).path(), None)
        .await
        .unwrap_err()
        .to_string();
    let output = error.split_once("Its output ends:").unwrap().1;
    assert!(
        output.contains("example.test is open") && output.contains("Connection refused"),
        "{error}"
    );
}
