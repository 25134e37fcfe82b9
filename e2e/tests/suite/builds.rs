//! From a Dockerfile to an image, and every way in which that fails.

use std::fs;
use std::io::Write;
use std::time::Duration;

use hearth_e2e::{setting, source, until};
use hearth_protocol::ImageVersion;
use hearth_protocol::api::{Hook, Hooks, ImageState};
use serde_json::json;

use crate::harness::{World, folder, idle, launch_of};

fn hooks(hook: Hook, timeout: u32) -> Option<Hooks> {
    let mut hooks = Hooks { port: Some(8080), ..Hooks::default() };
    hooks.enable(hook, Some(timeout));
    Some(hooks)
}

#[tokio::test]
async fn each_instruction_does_what_it_does_in_docker() {
    let world = World::new();
    let dockerfile = r#"
        FROM hearth.internal/python
        ENV A=1 B="two words" PATH=/opt/bin:$PATH
        WORKDIR /srv
        WORKDIR app
        COPY probe.py *.txt ./
        COPY tree /bin/tree
        COPY one.txt /etc
        RUN useradd -u 1234 -G audio web && rm /etc/issue && rm -r /etc/apt && mkdir /etc/apt \
            && ln one.txt linked && ln -s nowhere dangling && mkfifo pipe && chmod 4711 two.txt \
            && chown web:audio one.txt && head -c 16 /dev/urandom | base64 >stamp && (sleep 999 &) \
            && touch -d @1.25 stamp
        USER web
        WORKDIR /var/own
        RUN ["sh", "-c", "id -un >who"]
        COPY version /
        EXPOSE 8080
        ENTRYPOINT ["python3"]
        CMD ["/srv/app/probe.py"]
    "#;
    let probe = fs::read_to_string(source("e2e/apps/probe/probe.py")).unwrap();
    let dir = folder(&[
        ("Dockerfile", dockerfile),
        (".dockerignore", "secret.*"),
        ("probe.py", &probe),
        ("one.txt", "1"),
        ("two.txt", "2"),
        ("secret.txt", "3"),
        ("tree/deep/leaf", "4"),
        ("version", "first"),
    ]);
    world.build("app", dir.path(), hooks(Hook::Validate, 60)).await.unwrap();
    let vm = world.launch(launch_of("app", None)).await;
    for (code, expected) in [
        (
            "[os.environ[name][:9] for name in ('A', 'B', 'PATH', 'HOME')]",
            json!(["1", "two words", "/opt/bin:", "/home/web"]),
        ),
        ("[os.getcwd(), sh('id -Gn'), sh('cat who')]", json!(["/var/own", "web audio", "web"])),
        (
            "sh('ls /srv/app').split()",
            json!(["dangling", "linked", "one.txt", "pipe", "probe.py", "stamp", "two.txt"]),
        ),
        (
            "[os.readlink('/bin'), sh('cat /usr/bin/tree/deep/leaf /etc/one.txt')]",
            json!(["usr/bin", "41"]),
        ),
        ("[os.path.exists('/etc/issue'), os.listdir('/etc/apt')]", json!([false, []])),
        (
            "sh('cd /srv/app; stat -c %U:%G:%a:%h linked two.txt').split()",
            json!(["web:audio:644:2", "root:root:4711:1"]),
        ),
        ("os.stat('/srv/app/stamp').st_mtime", json!(1.25)),
        // What the validate hook did was thrown away with its guest.
        ("hooks", json!([])),
    ] {
        assert_eq!(vm.eval(code).await, expected, "{code}");
    }

    // An edit reruns no step before it, and leaves the running microVM as it is.
    fs::write(dir.path().join("version"), "second").unwrap();
    assert_eq!(world.build("app", dir.path(), None).await.unwrap().image_version, ImageVersion(2));
    let code = "sh('cat /srv/app/stamp /version').split()";
    let (old, new) =
        (vm.eval(code).await, world.launch(launch_of("app", None)).await.eval(code).await);
    assert_eq!((&new[0], &old[1], &new[1]), (&old[0], &json!("first"), &json!("second")));
}

#[tokio::test]
async fn an_image_from_scratch_needs_no_shell_and_may_have_many_layers() {
    let world = World::new();
    let copies: String =
        (0..24).map(|number| format!("COPY {} /www/{}\n", number % 3, number / 2)).collect();
    let dockerfile = format!(
        "FROM scratch\nCOPY busybox /\n{copies}RUN [\"/busybox\", \"rm\", \"/www/0\"]\n\
         CMD [\"/busybox\", \"sh\", \"-c\", \"/busybox sleep 2; /busybox sleep 2; exec /busybox httpd -fp 8080 -h /www\"]"
    );
    let dir = folder(&[("Dockerfile", &dockerfile), ("0", "a"), ("1", "b"), ("2", "c")]);
    fs::copy(setting("HEARTH_TEST_BUSYBOX").unwrap(), dir.path().join("busybox")).unwrap();
    world.build("tiny", dir.path(), None).await.unwrap();

    // It was snapshotted while it slept, so the first request has to wait for it to listen.
    let sleeper = world.launch(launch_of("tiny", idle(3600, 3600))).await;
    sleeper.suspend().await;
    let patience = tokio::time::sleep(Duration::from_secs(11));
    let vm = world.launch(launch_of("tiny", None)).await;
    assert_eq!(vm.get("/0").await.status(), 404);
    for (path, text) in [("/1", "a"), ("/2", "c"), ("/11", "c")] {
        assert_eq!(vm.get(path).await.text().await.unwrap(), text, "{path}");
    }
    // Time in a suspend does not count against that wait.
    patience.await;
    assert_eq!(sleeper.get("/1").await.status(), 200);
}

#[tokio::test]
async fn a_failed_build_names_its_cause_and_leaves_nothing_behind() {
    const FAILED: &str = "The container image build failed. Dockerfile";
    let world = World::new();
    let refusing = "CMD [\"python3\", \"-m\", \"http.server\", \"8080\"]";
    for (steps, hooks, expected) in [
        (
            "RUN echo so far; exit 3\nCMD true",
            None,
            format!(
                "{FAILED} line 2: RUN echo so far; exit 3: it exited with code 3. Its output ends:\nso far"
            ),
        ),
        (
            "COPY missing /\nCMD true",
            None,
            format!("{FAILED} line 2: COPY missing /: \"missing\" is not in the zip"),
        ),
        (
            "USER ghost\nCMD true",
            None,
            format!("{FAILED}: resolving USER: \"ghost\" is not in the image's /etc/passwd"),
        ),
        ("ENV A=1", None, format!("{FAILED}: it has no CMD or ENTRYPOINT")),
        (
            "CMD [\"absent\"]",
            None,
            "The app failed to start: cannot run \"absent\": No such file".into(),
        ),
        (
            "CMD echo bye >&2; exit 9",
            None,
            "Container Stopped with Exit Code: 9\nThe app's output ends:\nbye".into(),
        ),
        (
            "CMD sleep 999",
            hooks(Hook::Ready, 1),
            "Ready hook invocation timed out after PT1S".into(),
        ),
        (
            refusing,
            hooks(Hook::Ready, 60),
            "Ready hook check failed: the application returned a server error (HTTP 5xx) response"
                .into(),
        ),
    ] {
        let dir = folder(&[("Dockerfile", &format!("FROM hearth.internal/python\n{steps}"))]);
        let reason = world.build("bad", dir.path(), hooks).await.unwrap_err().to_string();
        assert!(reason.starts_with(&expected), "{reason}");
    }

    let name = "bad".parse().unwrap();
    let mut broken = tempfile::tempfile().unwrap();
    broken.write_all(b"PK\x03\x04 and no more").unwrap();
    let empty = hearth_client::zip_folder(folder(&[("README", "")]).path(), |_, _| true).unwrap();
    for (uri, expected) in [
        (world.api.upload(broken).await.unwrap(), "The code artifact is not a usable zip archive"),
        (
            world.api.upload(empty).await.unwrap(),
            "The code artifact has no Dockerfile at its root.",
        ),
        ("s3://no/such.zip".into(), "The code artifact s3://no/such.zip does not exist."),
    ] {
        let reason =
            world.api.build_image(&name, world.api.build_spec(uri)).await.unwrap_err().to_string();
        assert!(reason.starts_with(expected), "{reason}");
    }

    let image = world.api.image(&name).await.unwrap();
    assert_eq!((image.state, image.latest_active_image_version), (ImageState::UpdateFailed, None));
    assert!(
        world.hearth(&["run", "bad"]).unwrap_err().to_string().contains("No active version found")
    );
    until("no guest is left", async || world.listing("cells").is_empty()).await;
    assert!(world.listing("templates").is_empty());
}
