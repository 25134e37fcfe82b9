//! Forks, checkpoints, stops and commits.

use hearth_e2e::until;
use hearth_protocol::api::MicrovmState::Suspended;
use hearth_protocol::inside::FaultCode;
use serde_json::{Value, json};

use super::sh;
use crate::harness::{Vm, World, assert_fails};

/// Puts `word` in the app's memory, and in a file that is not synced.
async fn mark(vm: &Vm, word: &str) {
    vm.eval(&format!("mark = '{word}' * 300_000\nPath('/mark').write_text(mark)")).await;
}

/// The word in its memory, and the one in its file.
async fn marks(vm: &Vm) -> Value {
    let cold = "os.sync()\nfile = open('/mark')\nos.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)";
    vm.eval(&format!(
        "{cold}\n[''.join(set(it)) for it in (globals().get('mark', ''), file.read())]"
    ))
    .await
}

async fn children(world: &World, line: &str) -> Vec<Vm> {
    let ids = world.ok(line);
    futures::future::join_all(ids.lines().map(|id| world.find(id))).await
}

#[tokio::test]
async fn children_have_their_parents_state_and_then_their_own() {
    let world = World::with_probe().await;
    let parent = world.find(&world.ok("run probe --name parent --tag team=a -e KEY=value")).await;
    mark(&parent, "p").await;
    let command = world.ok("exec -d parent -- sleep 600");
    let family = children(&world, "fork parent --count 2 --tag turn=1").await;
    let [a, b] = &family[..] else { panic!() };

    for (vm, word) in [(a, "a"), (b, "b"), (&parent, "q")] {
        assert_eq!(marks(vm).await, json!(["p", "p"]));
        mark(vm, word).await;
    }
    assert_eq!([marks(a).await, marks(b).await], [json!(["a", "a"]), json!(["b", "b"])]);
    let own = "[os.urandom(16).hex(), socket.gethostname(), sh('cat /etc/machine-id'), sh('cat /proc/sys/kernel/random/boot_id')]";
    let all = [a.eval(own).await, b.eval(own).await, parent.eval(own).await];
    assert!((0..4).all(|at| all[0][at] != all[1][at] && all[0][at] != all[2][at]), "{all:?}");
    assert_eq!(
        a.eval("hooks[-2:]").await,
        json!([["suspend", null], ["resume", { "microvmId": a.id }]])
    );
    assert_eq!(world.json(&format!("ps {}", a.id))[0]["commandId"], command);
    assert_eq!(world.ok(&format!("exec {} -- printenv KEY", b.id)), "value");
    let shown = world.json(&format!("show {}", a.id));
    assert_eq!(
        (&shown["forkedFrom"], &shown["tags"]),
        (&json!(parent.id), &json!({ "team": "a", "turn": "1" }))
    );

    // Each must wake from disk with what it wrote both before the fork and after.
    b.suspend().await;
    parent.suspend().await;
    for (vm, word) in [(&parent, "q"), (b, "b")] {
        world.lose_process(vm.id).await;
        assert_eq!(marks(vm).await, json!([word, word]));
        assert_eq!(vm.eval("hooks[1][0]").await, "run");
    }
}

#[tokio::test]
async fn a_rollback_restores_memory_and_files_together_and_a_stop_keeps_the_files_alone() {
    let world = World::with_probe().await;
    let vm = world.find(&world.ok("run probe --name box --payload again")).await;
    mark(&vm, "a").await;
    assert_eq!(world.ok("checkpoint box good"), "good");
    for word in ["b", "c"] {
        mark(&vm, word).await;
        let mut doomed = vm.inside().await.exec(&sh("touch /later; sleep 600")).await.unwrap();
        world.ok("rollback box good");
        assert_eq!(doomed.next().await.unwrap_err().code(), Some(FaultCode::Interrupted));
        assert_eq!(marks(&vm).await, json!(["a", "a"]));
    }
    assert_eq!(
        vm.eval("[os.path.exists('/later'), socket.gethostname()]").await,
        json!([false, vm.id])
    );

    mark(&vm, "d").await;
    let (ids, script) = (
        "[sh('cat /etc/machine-id'), sh('cat /proc/sys/kernel/random/boot_id')]",
        "trap \"touch /told; exit\" TERM; touch /dev/shm/up; sleep 600 & wait",
    );
    world.ok(&format!("exec -d box -- sh -c '{script}'"));
    until("it has its trap", async || vm.eval("os.path.exists('/dev/shm/up')").await == true).await;
    let before = vm.eval(ids).await;
    world.ok("stop box");
    assert!(
        world.cell_of(&vm).is_none()
            && world.json("show box")["state"] == "STOPPED"
            && vm.state().await == Suspended
    );

    assert_eq!(marks(&vm).await, json!(["", "d"]));
    assert_eq!(
        vm.eval("[os.path.exists('/told'), os.listdir('/dev/shm')]").await,
        json!([true, []])
    );
    assert_eq!(
        vm.eval("hooks").await,
        json!([["ready", null], ["run", { "microvmId": vm.id, "runHookPayload": "again" }]])
    );
    let after = vm.eval(ids).await;
    assert!(after[0] == before[0] && after[1] != before[1]);

    mark(&vm, "e").await;
    vm.suspend().await;
    world.lose_process(vm.id).await;
    assert_eq!(marks(&vm).await, json!(["e", "e"]));
}

mod extended {
    use super::*;

    #[tokio::test]
    async fn a_sleeping_microvm_is_forked_checkpointed_and_rolled_back_in_its_sleep() {
        let mut world = World::with_probe().await;
        let vm = world.find(&world.ok("run probe --name box")).await;
        // More saves than a chain of diffs may have.
        for word in ["a", "b", "c", "d", "e"] {
            mark(&vm, word).await;
            world.ok(&format!("checkpoint box {word}"));
        }
        mark(&vm, "f").await;
        vm.suspend().await;
        assert_fails(world.run("checkpoint box a"), "has a checkpoint named a already");
        world.ok("checkpoint box a --replace");
        world.ok("checkpoint box c --delete");
        assert_fails(world.run("rollback box c"), "no checkpoint named c");
        assert_fails(world.run("fork box --checkpoint c"), "no checkpoint named c");
        assert_eq!(world.json("ls --all").as_array().unwrap().len(), 1);
        let (now, then) =
            (children(&world, "fork box").await, children(&world, "fork box --checkpoint d").await);
        assert_eq!(
            [marks(&now[0]).await, marks(&then[0]).await],
            [json!(["f", "f"]), json!(["d", "d"])]
        );
        world.ok("rollback box b");
        assert_eq!(vm.state().await, Suspended);

        world.ok(&format!("terminate {}", then[0].id));
        world.reconfigure("").await;
        let names = world
            .json("checkpoint box --list")
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["name"].clone())
            .collect::<Value>();
        assert_eq!((names, marks(&vm).await), (json!(["b", "d", "e", "a"]), json!(["b", "b"])));
        world.ok("rollback box");
        assert_eq!(marks(&vm).await, json!(["f", "f"]));
        world.ok("terminate box");
        assert_eq!(marks(&now[0]).await, json!(["f", "f"]));
        assert_eq!(world.listing("microvms"), [now[0].id.to_string()].into());
    }

    #[tokio::test]
    async fn a_commit_is_an_image_of_the_files_and_holds_no_secret_of_the_launch() {
        let world = World::with_probe().await;
        let vm = world.find(&world.ok("run probe --name box -e KEY=secret")).await;
        mark(&vm, "a").await;
        world.ok("exec box -- rm -r /etc/apt /usr/bin/tac");
        assert_eq!(world.ok("commit box"), "2.0");
        assert_eq!(marks(&vm).await, json!(["a", "a"]));
        mark(&vm, "b").await;
        vm.suspend().await;
        world.ok("stop box");
        assert_eq!(world.ok("commit box other"), "1.0");
        assert_eq!(marks(&children(&world, "fork box").await[0]).await, json!(["", "b"]));

        for (image, word) in [("probe", "a"), ("other", "b")] {
            let copy = world.find(&world.ok(&format!("run {image}"))).await;
            assert_eq!(marks(&copy).await, json!(["", word]));
            let script =
                "ls -d /etc/apt /usr/bin/tac 2>/dev/null; echo $KEY$AWS_LAMBDA_MICROVM_IMAGE_NAME";
            assert_eq!(world.ok(&format!("exec {} -- sh -c '{script}'", copy.id)), image);
        }
    }

    #[tokio::test]
    async fn neither_a_failing_hook_nor_an_app_that_no_longer_starts_costs_any_state() {
        let mut world = World::with_probe().await;
        let vm = world.find(&world.ok("run probe --name box")).await;
        mark(&vm, "a").await;
        vm.eval("faults.update(suspend=500, resume=500)").await;
        world.ok("checkpoint box good");
        world.ok("exec box -- sh -c 'echo \"exit(7)\" >/probe.py'");
        world.ok("stop box");
        assert_fails(
            world.run("resume box"),
            "It runs without its app. Container Stopped with Exit Code: 7",
        );
        world.ok("suspend box");
        assert_eq!(world.ok("exec box -- sh -c 'wc -c </mark; rm -r /usr/bin/python3'"), "300000");
        world.ok("stop box");
        assert_eq!(world.ok("cp box:/probe.py -"), "exit(7)");
        assert!(world.ok("show box").contains("cannot run \"python3\""));
        world.ok("stop box");
        world.reconfigure("").await;
        assert_eq!(world.json("show box")["state"], "STOPPED");
        world.ok("rollback box good");
        assert_eq!(marks(&vm).await, json!(["a", "a"]));

        let _ = world.run("exec box -- sh -c 'rm /mark; kill -9 -1'");
        until("it has stopped", async || world.json("show box")["state"] == "STOPPED").await;
        assert!(world.ok("show box").contains("Exit Code: 137"));
        world.ok("rollback box good");
        assert_eq!(marks(&vm).await, json!(["a", "a"]));
    }
}
