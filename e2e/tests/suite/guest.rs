//! What software finds inside a guest.

use hearth_e2e::until;
use serde_json::json;

use crate::harness::{World, folder, launch_of};

#[tokio::test]
async fn ordinary_software_finds_what_it_expects() {
    let world = World::with_probe().await;
    let vm = world.probe().await;
    for (code, expected) in [
        ("import multiprocessing\nbool(multiprocessing.Lock())", json!(true)),
        ("sh('stat -c %a /dev/shm /tmp /dev/null').split()", json!(["1777", "1777", "666"])),
        ("os.ttyname(os.openpty()[1])", json!("/dev/pts/0")),
        ("socket.gethostbyname('localhost')", json!("127.0.0.1")),
        ("socket.gethostbyname(socket.gethostname())", json!("192.0.0.2")),
        ("sh('cat /etc/resolv.conf')", json!("nameserver 192.0.0.1")),
        ("sh('echo a >/dev/stdout; bash -c \"cat <(echo b)\"')", json!("a\nb")),
        ("[os.getuid(), os.environ['HOME'], os.umask(0o22)]", json!([0, "/root", 0o22])),
        ("sh('grep -s NoNewPrivs /proc/self/status')[-1:] != '0'", json!(true)),
        ("sh('(echo x >/proc/sys/kernel/hostname) 2>/dev/null || echo refused')", json!("refused")),
        // AWS's libraries tell a real hook from a proxied request by these headers.
        (
            "sorted(hook_headers['run'])",
            json!(["connection", "content-length", "content-type", "host"]),
        ),
        (
            "[hook_headers['run']['host'], 'x-amzn-requestid' in hook_headers['ready']]",
            json!(["localhost:8080", true]),
        ),
        ("os.environ['AWS_LAMBDA_MICROVM_IMAGE_NAME']", json!("probe")),
        // Docker's capabilities, but for raw sockets, which gVisor withholds.
        (
            "hex(int(sh('grep CapEff /proc/self/status').split()[1], 16) | 1 << 13)",
            json!("0xa80425fb"),
        ),
    ] {
        assert_eq!(vm.eval(code).await, expected, "{code}");
    }

    let orphan = vm.eval("sh('sleep 0.2 >/dev/null & echo $!')").await;
    let exists = format!("os.path.exists('/proc/' + {orphan})");
    until("the orphan is reaped", async || vm.eval(&exists).await == false).await;

    // A job that was stopped stays so through a suspend, and one that was not runs on.
    vm.eval("import subprocess\njobs = [subprocess.Popen(['sleep', '999']) for _ in 'ab']\njobs[0].send_signal(19)").await;
    let states = "[Path(f'/proc/{job.pid}/stat').read_text().split()[2] for job in jobs]";
    until("the jobs rest", async || vm.eval(states).await == json!(["T", "S"])).await;
    vm.suspend().await;
    until("they are as before", async || vm.eval(states).await == json!(["T", "S"])).await;
}

mod extended {
    use super::*;

    #[tokio::test]
    async fn the_node_and_debian_bases_have_their_tools() {
        let world = World::new();
        let server =
            "require('http').createServer((_, it) => it.end(process.release.name)).listen(8080)";
        let dockerfile = "FROM hearth.internal/node\nRUN test -x /usr/bin/npm\nCOPY app.js .\nCMD [\"node\", \"app.js\"]";
        world
            .build("node", folder(&[("Dockerfile", dockerfile), ("app.js", server)]).path(), None)
            .await
            .unwrap();
        assert_eq!(
            world.launch(launch_of("node", None)).await.get("/").await.text().await.unwrap(),
            "node"
        );

        let dockerfile = "FROM hearth.internal/debian\nRUN curl --version && ! command -v python3\nCMD sleep infinity";
        world.build("debian", folder(&[("Dockerfile", dockerfile)]).path(), None).await.unwrap();
    }
}
