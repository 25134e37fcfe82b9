//! Accounts, their keys and their quotas.

mod extended {
    use std::collections::HashMap;

    use hearth_client::{Client, Settings};
    use hearth_e2e::{output, until, variables};

    use crate::harness::{SMALL_GUESTS, World, assert_fails, denial, folder};

    struct Tenant(HashMap<String, String>);

    impl Tenant {
        fn new(world: &World, name: &str) -> Self {
            Self(variables(&world.operate(&format!("key create {name}")).unwrap()).unwrap())
        }

        /// Returns its output and its messages together.
        fn run(&self, world: &World, line: &str) -> anyhow::Result<String> {
            output(world.typed(line).envs(&self.0)).map(|(output, messages)| output + &messages)
        }

        fn client(&self) -> Client {
            Client::new(Settings::from_variables(|name| self.0.get(name).cloned()).unwrap())
                .unwrap()
        }
    }

    #[tokio::test]
    async fn one_account_neither_sees_nor_touches_anothers() {
        let world = World::new();
        let other = Tenant::new(&world, "other");
        let source = folder(&[(
            "Dockerfile",
            "FROM hearth.internal/debian\nRUN od -N8 -An -tx8 /dev/urandom >/mark\nCMD echo private; sleep 999",
        )]);
        let build = format!("image build app {} --memory 512", source.path().display());
        world.ok(&build);
        let id = world.ok("run app --name mine");
        until("it has logged", async || world.ok("logs --image app").contains("private")).await;
        let zip = world
            .api
            .upload(std::fs::File::open(source.path().join("Dockerfile")).unwrap())
            .await
            .unwrap();
        let key = zip.rsplit('/').next().unwrap();

        for listing in ["ls --all --json", "image ls --json"] {
            assert_eq!(other.run(&world, listing).unwrap(), "[]");
        }
        let arn = format!("arn:aws:lambda:us-east-1:{}:microvm-image:app", world.account());
        for command in
            ["show", "logs", "token", "suspend", "terminate", "fork", "checkpoint", "stop", "link"]
        {
            assert_fails(other.run(&world, &format!("{command} {id}")), "not found");
        }
        for line in [
            "exec mine -- true".into(),
            "run app".into(),
            format!("run {arn}"),
            "image rm app".into(),
            "logs --image app".into(),
        ] {
            assert!(other.run(&world, &line).is_err(), "{line}");
        }
        let copy = other.client().build_spec(format!("microvm://{id}"));
        assert_fails(other.client().build_image(&"copy".parse().unwrap(), copy).await, "not found");
        assert!(world.api.object(key).await.unwrap().is_some());
        assert!(other.client().object(key).await.unwrap().is_none());

        // The same name and the same step are its own, and the step is done anew.
        other.run(&world, &build).unwrap();
        other.run(&world, "run app --name mine").unwrap();
        assert_ne!(
            other.run(&world, "exec mine -- cat /mark").unwrap(),
            world.ok("exec mine -- cat /mark")
        );
        assert_eq!(world.json("show mine")["state"], "RUNNING");
    }

    #[tokio::test]
    async fn keys_and_the_token_secret_rotate_while_microvms_run() {
        let world = World::with_probe().await;
        let (vm, newer) = (world.probe().await, Tenant::new(&world, "default"));
        assert_eq!(variables(&world.operate("env").unwrap()).unwrap(), newer.0);
        let listed = world.operate("key ls").unwrap();
        assert!(
            listed.lines().count() == 3 && !listed.contains(&newer.0["AWS_SECRET_ACCESS_KEY"]),
            "{listed}"
        );

        let token = || world.ok(&format!("link {}", vm.id)).split('/').nth(2).unwrap().to_owned();
        let origin = token();
        world.operate("key rotate-tokens").unwrap();
        until("the server has the new secret", async || token() != origin).await;
        assert_eq!(vm.get("/").await.status(), 200);
        let fresh = world.find(&vm.id.to_string()).await;
        world.operate("key rotate-tokens --revoke").unwrap();
        until("the tokens are void", async || fresh.get("/").await.status() == 403).await;
        assert_eq!(denial(&vm.get("/").await), (403, "UNAUTHORIZED"));

        world.operate(&format!("key rm {}", world.settings().key_id)).unwrap();
        assert_fails(world.run("ls"), "UnrecognizedClientException");
        assert!(newer.run(&world, &format!("curl {}", vm.id)).unwrap().contains("headers"));
        assert_fails(world.operate("key rm HRTH0"), "there is no key");
        assert_fails(world.operate("key create 123456789012"), "there is no account");
    }

    #[tokio::test]
    async fn quotas_and_rates_bind_each_account_apart() {
        let mut world = World::with_probe().await;
        let hasty = Tenant::new(&world, "hasty");
        let quotas = format!(
            "[quotas]\nmemory_gib = 1\nimages = 1\nversions = 1\n[accounts.{}]\ncalls_per_second = 1\nobjects_gib = 0",
            hasty.0["AWS_ACCOUNT_ID"]
        );
        world.write_config(&format!("{SMALL_GUESTS}{quotas}")).unwrap();
        world.reload().await;

        let first = world.ok("run probe");
        world.ok(&format!("suspend {first}"));
        let full = "ServiceQuotaExceededException: The base maximum allocated memory limit has been reached for this account.";
        assert_fails(world.run(&format!("fork {first} --count 2")), full);
        world.ok("run probe");
        assert_fails(world.run("run probe"), full);
        world.ok(&format!("terminate {first}"));
        world.ok("run probe");
        assert_fails(world.run("image build second examples/hello"), "limit of 1 MicroVM images");
        assert_fails(world.run("image build probe examples/hello"), "limit of 1 versions");
        assert_eq!(world.json("image ls").as_array().unwrap().len(), 1);

        assert_fails(
            hasty.run(&world, "image build app examples/hello"),
            "limit of 0 GiB of objects",
        );
        let client = hasty.client();
        let calls = futures::future::join_all((0..20).map(|_| client.microvms(&[]))).await;
        assert_fails(
            calls.into_iter().collect::<Result<Vec<_>, _>>(),
            "ThrottlingException: Rate exceeded",
        );
        futures::future::try_join_all((0..20).map(|_| world.api.microvms(&[]))).await.unwrap();
    }
}
