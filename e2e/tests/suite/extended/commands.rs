//! The everyday commands.

use std::io::Write;
use std::process::Stdio;

use hearth_e2e::Server;
use serde_json::Value;

use crate::harness::World;

#[tokio::test]
async fn show_token_logs_shell_and_image_commands_work_and_logs_have_a_cap() {
    let mut world = World::new();
    world.reconfigure("log_stream_mib = 1").await;
    let command = |line: &str| {
        let mut command = Server::program();
        world.configure(&mut command).current_dir(hearth_e2e::source("")).args(line.split(' '));
        command
    };
    let hearth = |line: &str| world.hearth(&line.split(' ').collect::<Vec<_>>()).unwrap();
    let json = |line: &str| serde_json::from_str::<Value>(&hearth(line)).unwrap();

    let progress =
        command("image build probe e2e/apps/probe --memory 512 --hooks ready --hook-port 8080")
            .output()
            .unwrap()
            .stderr;
    let progress = String::from_utf8(progress).unwrap();
    assert!(
        progress.contains("Step 2/3: COPY . /\n") && progress.contains("/v1/ready HTTP/1.1"),
        "{progress}"
    );
    assert!(progress.starts_with(&hearth("logs --image probe")));
    assert_eq!(json("image ls --json")[0]["latestActiveImageVersion"], "1.0");
    assert!(
        hearth("image ls").contains("probe  CREATED  1.0")
            && hearth("image show probe").contains("512 MiB")
    );

    let id = hearth("run probe");
    assert_eq!(json(&format!("show {id} --json"))["state"], "RUNNING");
    assert!(hearth(&format!("show {id}")).contains("HTTP_INGRESS, SHELL_INGRESS"));
    assert_eq!(hearth(&format!("token {id} --port 80,3000-3010,all")).matches('.').count(), 1);

    let mut shell = command(&format!("shell {id}"))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    shell.stdin.take().unwrap().write_all(b"echo $HOSTNAME-$((6 * 7))\n").unwrap();
    let shell = shell.wait_with_output().unwrap();
    assert!(
        shell.status.success()
            && String::from_utf8_lossy(&shell.stdout).contains(&format!("{id}-42")),
        "{shell:?}"
    );

    let follower = command(&format!("logs {id} --follow")).stdout(Stdio::piped()).spawn().unwrap();
    let follower = std::thread::spawn(|| {
        String::from_utf8(follower.wait_with_output().unwrap().stdout).unwrap()
    });
    hearth(&format!(
        "curl {id} /eval -d print(*[str(n)*500for(n)in(range(1000))],'end',sep='\\n',flush=1)"
    ));
    hearth(&format!("terminate {id}"));
    assert!(follower.join().unwrap().contains("\nend\n"));
    let kept = hearth(&format!("logs {id}"));
    assert!(
        kept.contains("\nend\n") && (500_000..=1 << 20).contains(&kept.len()),
        "{}",
        kept.len()
    );

    hearth("image rm probe");
    assert_eq!(hearth("image ls --json"), "[]");
}
