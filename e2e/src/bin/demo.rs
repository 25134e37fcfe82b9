//! The main job on the counter example, as a user would type it, with the time of each step.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hearth_e2e::{Server, seal};
use serde_json::Value;

fn main() -> Result<()> {
    seal()?;
    let server = timed("hearth serve", || Server::start(""))?;
    print!("  {}", server.ready);
    let hearth = |line: &str| {
        let arguments: Vec<_> = line.split(' ').collect();
        let output = timed(&format!("hearth {line}"), || server.hearth(&arguments))?;
        output.lines().for_each(|line| println!("  {line}"));
        anyhow::Ok(output)
    };

    hearth("image build counter examples/counter --hooks ready,run,resume")?;
    let id = hearth("run counter --idle 2 --payload demo")?;
    hearth(&format!("curl {id}"))?;
    hearth(&format!("curl {id}"))?;

    timed("# no requests, so it falls asleep", || {
        while !server.hearth(&["ls"])?.contains("SUSPENDED") {
            std::thread::sleep(Duration::from_millis(100));
        }
        Ok(())
    })?;
    hearth("ls")?;
    let woken: Value = serde_json::from_str(&hearth(&format!("curl {id}"))?)?;
    hearth(&format!("terminate {id}"))?;

    let (count, lines, wakes) = (&woken["count"], &woken["lines"], &woken["wakes"]);
    ensure!(count == 3 && lines == 3 && wakes == 1, "the counter did not survive the suspend");
    println!(
        "\nThe last request woke the microVM, and its count went on to {count}, in memory and on disk."
    );
    Ok(())
}

fn timed<T>(title: &str, step: impl FnOnce() -> Result<T>) -> Result<T> {
    let started = Instant::now();
    let result = step();
    println!("\n$ {title:<72} {:>6} ms", started.elapsed().as_millis());
    result
}
