//! Guests that take all that they can, beside one that must not notice.

mod extended {
    use std::collections::BTreeSet;
    use std::fs;

    use hearth_e2e::{is_emulated, seal, until};
    use hearth_protocol::api::MicrovmState::{Running, Suspended};
    use hearth_protocol::host::Change;
    use reqwest::Method;

    use crate::harness::internet::{self, PORT, PUBLIC};
    use crate::harness::{Cap, PROBE, Vm, World, assert_fails, denial, is_on_gvisor, launch_of};

    const HOG: &str = "hoard = [b'x' * (64 << 20) for _ in range(32)]";

    #[tokio::test]
    async fn a_fork_bomb_a_hog_a_disk_filler_and_a_log_flood_hurt_only_their_own() {
        let cap = Cap::new(3072);
        seal().unwrap();
        let world =
            World::with_probe_in_this_network(&format!("{}guest_disk_gib = 1", cap.setting()))
                .await;
        let (neighbour, vm) = (world.probe().await, world.probe().await);
        let state = neighbour.remember().await;
        let exec = |vm: &Vm, line: &str| world.run(&format!("exec {} -- {line}", vm.id));

        let users_of = |vm| {
            let processes = world.cell_of(vm).unwrap().processes().into_iter();
            let statuses =
                processes.flat_map(|it| fs::read_to_string(format!("/proc/{it}/status")));
            BTreeSet::from_iter(statuses.map(|it| {
                it.split("Uid:").nth(1).unwrap().split_whitespace().next().unwrap().to_owned()
            }))
        };
        let users = [users_of(&neighbour), users_of(&vm)];
        assert!(
            users[0] != users[1] && users.iter().all(|it| it.len() == 1 && !it.contains("0")),
            "{users:?}"
        );

        // More than its memory, so /tmp cannot be in that.
        let fill = if is_emulated() {
            "fallocate -l 9G /tmp/all"
        } else {
            "dd if=/dev/zero of=/tmp/all bs=1M count=2048"
        };
        assert_fails(exec(&vm, fill), "No space left on device");
        assert!(vm.eval("os.path.getsize('/tmp/all') >> 20").await.as_u64().unwrap() > 900);
        exec(&vm, "rm /tmp/all").unwrap();

        vm.eval("import subprocess\nflood = subprocess.Popen(['yes', 'x' * 4000])\nNone").await;
        neighbour.eval("print('still heard', flush=True)").await;
        until("the flood is marked", async || {
            world.ok(&format!("logs {}", vm.id)).contains("were dropped")
        })
        .await;
        vm.eval("flood.kill()").await;
        until("the neighbour is heard", async || {
            world.ok(&format!("logs {}", neighbour.id)).contains("still heard")
        })
        .await;
        assert!(world.peak_mib() < 200);

        let cpu = world.cell_of(&vm).unwrap().cgroup_of("cpu").unwrap();
        let quota = fs::read_to_string(cpu.join("cpu.max"))
            .or(fs::read_to_string(cpu.join("cpu.cfs_quota_us")));
        assert!(quota.unwrap().starts_with("150000"));

        assert_eq!(exec(&vm, "sh -c 'ulimit -Hn'").unwrap(), "65536");
        assert_fails(exec(&vm, "sh -c 'ulimit -n 65537'"), "not permitted");
        assert_fails(exec(&vm, "sh -c 'while :; do sleep 999 >&- 2>&- & done'"), "Cannot fork");
        assert_eq!(vm.state().await, Running);
        vm.ask(Change::Terminate).await;

        let vm = world.probe().await;
        if !is_on_gvisor() {
            let hog = world.typed(&format!("exec {} -- python3 -c \"{HOG}\"", vm.id)).status();
            assert_eq!((hog.unwrap().code(), vm.eval("1").await), (Some(137), 1.into()));
        }
        assert_eq!(
            vm.app
                .request(Method::POST, "/eval")
                .body(format!("{HOG}\n1"))
                .send()
                .await
                .unwrap()
                .status(),
            502
        );
        assert!(vm.end().await.ends_with("ran out of memory."));
        assert_eq!(neighbour.recall().await, state);
    }

    #[tokio::test]
    async fn connections_are_capped_both_ways() {
        internet::connect();
        let world = World::with_probe_in_this_network("guest_connections = 8").await;
        let (neighbour, vm) = (world.probe().await, world.probe().await);
        let connect = format!(
            "held = [socket.socket() for _ in range(12)]\nsum(it.connect_ex(('{PUBLIC}', {PORT})) == 0 for it in held)"
        );
        assert_eq!(vm.eval(&connect).await, 8);

        let wait = || vm.app.request(Method::POST, "/eval").body("time.sleep(999)").send();
        let (refused, _, held) =
            futures::future::select_all((0..9).map(|_| Box::pin(wait()))).await;
        assert_eq!(denial(&refused.unwrap()), (429, "THROTTLED"));
        assert_eq!(neighbour.eval(&format!("reach('{PUBLIC}', {PORT})")).await, true);
        drop(held);
        until("there is room again", async || vm.get("/").await.status() == 200).await;
    }

    #[tokio::test]
    async fn short_of_memory_the_idlest_that_can_wake_gives_way_and_comes_back() {
        let cap = Cap::new(1250);
        seal().unwrap();
        let world = World::with_probe_in_this_network(&format!(
            "{}memory_reserve_mib = 256",
            cap.setting()
        ))
        .await;
        let all =
            [world.launch(launch_of(PROBE, None)).await, world.probe().await, world.probe().await];
        let [sleepless, idlest, busiest] = &all;
        let state = idlest.remember().await;
        until("the pool is stocked", async || !world.pool().is_empty()).await;
        for vm in &all {
            vm.eval("ballast = [b'x' * (10 << 20) for _ in range(31)]\nNone").await;
        }
        idlest.reaches(Suspended).await;
        assert!(world.cell_of(idlest).is_none());
        until("the pool has given way", async || world.spares().is_empty()).await;
        assert_eq!((sleepless.state().await, busiest.state().await), (Running, Running));

        busiest.ask(Change::Terminate).await;
        idlest.reaches(Running).await;
        assert_eq!((idlest.recall().await, idlest.eval("len(ballast)").await), (state, 31.into()));
    }
}
