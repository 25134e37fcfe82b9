//! Random values in clones of one snapshot.

mod extended {
    use hearth_e2e::{setting, source};
    use serde_json::Value;

    use crate::harness::{APP, Vm, World, assert_fails, folder, launch_of};

    /// Of two launches, and then of the first and its child.
    async fn assert_all_differ(world: &World, image: &str, draw: impl AsyncFn(&Vm) -> Value) {
        let launch = || world.launch(launch_of(image, None));
        let (first, second) = (launch().await, launch().await);
        let launched = (draw(&first).await, draw(&second).await);
        let child = world.find(&world.ok(&format!("fork {}", first.id))).await;
        for (a, b) in [launched, (draw(&first).await, draw(&child).await)] {
            let pairs = Vec::from_iter(a.as_array().unwrap().iter().zip(b.as_array().unwrap()));
            assert!(pairs.len() > 1 && pairs.iter().all(|(a, b)| a != b), "{a} {b}");
        }
    }

    async fn answer(vm: &Vm) -> Value {
        vm.get("/").await.text().await.unwrap().parse().unwrap()
    }

    #[tokio::test]
    async fn nodes_generators_differ() {
        let world = World::new();
        world.build_with(source("e2e/apps/random"), "--hooks ready=300 --hook-port 8080").unwrap();
        assert_all_differ(&world, APP, answer).await;
    }

    #[tokio::test]
    async fn gos_generators_differ() {
        let (world, dir) =
            (World::new(), folder(&[("Dockerfile", "FROM scratch\nCOPY app /\nCMD [\"/app\"]")]));
        std::fs::copy(setting("HEARTH_TEST_GO_APP").unwrap(), dir.path().join("app")).unwrap();
        world.build_with(dir.path(), "").unwrap();
        assert_all_differ(&world, APP, answer).await;
    }

    #[tokio::test]
    async fn pythons_generators_differ_and_so_do_its_tls_handshakes() {
        let draw = "import secrets, ssl, uuid
            sent = ssl.MemoryBIO()
            try: ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_bio(ssl.MemoryBIO(), sent, server_hostname='a').do_handshake()
            except ssl.SSLWantReadError: pass
            [secrets.token_hex(), uuid.uuid4().hex, ssl.RAND_bytes(16).hex(), sent.read().hex()]";
        assert_all_differ(&World::with_probe().await, "probe", async |vm| vm.eval(draw).await)
            .await;
    }

    #[tokio::test]
    async fn an_app_that_starts_after_the_restore_shares_nothing_that_it_has_drawn() {
        let world = World::new();
        let options = "--start-after-restore --hooks ready=120,run=60 --hook-port 8080";
        world.build_with(source("e2e/apps/probe"), options).unwrap();
        let [a, b] =
            [world.launch(launch_of(APP, None)).await, world.launch(launch_of(APP, None)).await];
        assert_ne!(
            a.eval("hash('seeded at the start')").await,
            b.eval("hash('seeded at the start')").await
        );
        assert_eq!(
            a.eval("[name for name, _ in hooks]").await,
            serde_json::json!(["ready", "run"])
        );

        let broken = folder(&[("Dockerfile", "FROM hearth.internal/python\nCMD exit 3")]);
        assert_fails(world.build_with(broken.path(), "--start-after-restore"), "Exit Code: 3");
    }
}
