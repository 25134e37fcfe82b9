//! Guests that turn on their host.

mod extended {
    use hearth_e2e::{is_emulated, seal, setting, source};

    use crate::harness::{Cap, SMALL_GUESTS, Vm, World};

    fn start(world: &World, vm: &Vm, script: &str, argument: &str) {
        let script = std::fs::read_to_string(source("e2e/apps").join(script)).unwrap();
        let words = ["exec", "-d", &vm.id.to_string(), "--", "python3", "-c", &script, argument];
        world.hearth(&words).unwrap();
    }

    #[tokio::test]
    async fn a_guest_that_talks_nonsense_floods_or_stalls_is_cut_off() {
        let cap = Cap::new(2048);
        seal().unwrap();
        let config =
            |seconds| format!("{SMALL_GUESTS}{}guest_patience_seconds = {seconds}", cap.setting());
        let mut world = World::in_this_network(&config(3600));
        world.build_with(source("e2e/apps/probe"), "--all-capabilities").unwrap();
        let neighbour = world.find(&world.ok("run app")).await;
        for misdeed in ["garbage", "flood", "stall"] {
            if misdeed == "stall" {
                world.write_config(&config(if is_emulated() { 30 } else { 5 })).unwrap();
                world.reload().await;
            }
            let vm = world.find(&world.ok("run app")).await;
            start(&world, &vm, "saboteur.py", misdeed);
            assert!(vm.end().await.starts_with("The guest was cut off"), "{misdeed}");
            assert!(world.cell_of(&vm).is_none() && world.peak_mib() < 200);
            assert_eq!(neighbour.eval("1").await, 1);
        }
    }

    #[tokio::test]
    async fn an_app_cannot_pose_as_guest_init_to_a_new_server() {
        let mut world = World::with_probe().await;
        let vm = world.probe().await;
        start(&world, &vm, "impostor.py", &setting("HEARTH_TEST_ENGINE").unwrap());
        let told =
            "Path('/told').read_bytes().decode('latin-1') if os.path.exists('/told') else ''";
        // guest-init may well dial first.
        for _ in 0..20 {
            world.crash("").await;
            if let Some(told) = vm.eval(told).await.as_str().filter(|it| !it.is_empty()) {
                return assert!(
                    told.starts_with("PRI * HTTP/2") && !told.contains("entropy"),
                    "{told:?}"
                );
            }
        }
        panic!("the impostor never got through");
    }
}
