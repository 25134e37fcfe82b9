//! The main job from end to end, through each of the interfaces that users have.

use hearth_e2e::{setting, until};
use serde_json::Value;

use crate::harness::World;

#[test]
fn boto3_builds_launches_and_wakes_a_microvm() {
    World::new().script("boto3_main_job.py", &[]);
}

#[tokio::test]
async fn the_command_line_does_the_same() {
    let world = World::new();
    assert!(world.ready.contains(&setting("HEARTH_TEST_ENGINE").unwrap()), "{}", world.ready);
    let hearth = |line: &str| {
        world.hearth(&line.split(' ').collect::<Vec<_>>()).map_err(|it| it.to_string())
    };
    let state = || {
        serde_json::from_str::<Value>(&hearth("ls --all --json").unwrap()).unwrap()[0]["state"]
            .clone()
    };

    hearth("image build hello examples/hello --memory 512").unwrap();
    let id = hearth("run hello --idle 1").unwrap();
    until("it is idle", async || state() == "SUSPENDED").await;
    assert_eq!(hearth(&format!("curl {id}")).unwrap(), format!("Hello from {id}"));
    assert!(
        hearth(&format!("curl {id} --port 81"))
            .unwrap_err()
            .contains("no HTTP server answers on port 81")
    );
    hearth(&format!("terminate {id}")).unwrap();

    let id = hearth("run hello --no-auto-resume").unwrap();
    hearth(&format!("suspend {id}")).unwrap();
    assert!(hearth(&format!("curl {id}")).unwrap_err().contains("is SUSPENDED"));
    hearth(&format!("resume {id}")).unwrap();
    assert_eq!(state(), "RUNNING");
    let table = hearth("ls").unwrap();
    let row: Vec<_> = table.lines().last().unwrap().split_whitespace().take(4).collect();
    assert_eq!((table.lines().count(), row), (2, vec![&*id, "RUNNING", "hello", "1.0"]));

    hearth(&format!("terminate {id}")).unwrap();
    assert_eq!(state(), "TERMINATED");
    assert!(hearth(&format!("resume {id}")).unwrap_err().contains("has been terminated"));
    assert!(hearth("run hello --payload x").unwrap_err().contains("The run hook must be enabled"));
}
