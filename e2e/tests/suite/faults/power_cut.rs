//! Two halves of one test. `cargo xtask test --full` runs them in a nested VM that loses its power
//! in between, with the same disk.

use std::fs;

use hearth_e2e::{Server, seal, setting};
use hearth_protocol::host::Change;
use serde_json::Value;

use crate::harness::{SMALL_GUESTS, World};

type Notes = (std::path::PathBuf, Vec<(String, Value)>);

#[tokio::test]
#[ignore = "it cuts the machine's power, so xtask runs it in a VM"]
async fn before() {
    let notes = setting("HEARTH_TEST_POWER_CUT").unwrap();
    let world = World::new();
    world.build_probe(60).await;
    let mut all = Vec::new();
    for saves in [2, 1, 3] {
        let (vm, mut state) = (world.probe().await, Value::Null);
        for _ in 0..saves {
            state = vm.remember().await;
            // The note is outside the VM. Nothing comes between the last suspend and the cut.
            let noted: Notes =
                (world.data_dir(), [&all[..], &[(vm.id.to_string(), state.clone())]].concat());
            fs::write(&notes, serde_json::to_vec(&noted).unwrap()).unwrap();
            fs::File::open(&notes).unwrap().sync_all().unwrap();
            world.api.change_and_wait(vm.id, Change::Suspend).await.unwrap();
        }
        all.push((vm.id.to_string(), state));
    }
    fs::write("/proc/sysrq-trigger", "b").unwrap();
    unreachable!("the power is off");
}

#[tokio::test]
#[ignore = "xtask runs it after the above"]
async fn after() {
    let notes = fs::read(setting("HEARTH_TEST_POWER_CUT").unwrap()).unwrap();
    let (data_dir, all): Notes = serde_json::from_slice(&notes).unwrap();
    seal().unwrap();
    let world = World::around(Server::start_like(&data_dir, SMALL_GUESTS).unwrap());
    assert_eq!(all.len(), 3);
    for (id, state) in all {
        assert_eq!(world.find(&id).await.recall().await, state);
    }
    assert_eq!(world.probe().await.eval("1").await, 1);
}
