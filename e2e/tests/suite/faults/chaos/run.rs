//! One run: its server, its microVMs with their models, and its faults.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::time::{Duration, Instant};

use anyhow::Result;
use fastrand::Rng;
use hearth_e2e::{Server, processes_in, seal, sh, until};
use hearth_protocol::MicrovmId;
use hearth_protocol::api::MicrovmState::{Running, Stopped, Suspended, Terminated};
use hearth_protocol::api::TakeCheckpoint;
use hearth_protocol::host::Change;
use reqwest::Method;
use rustix::process::Signal;
use tempfile::TempDir;

use super::model::Operation::{self, *};
use super::model::{Model, State};
use crate::harness::{Cap, PROBE, SMALL_GUESTS, Vm, World, idle, launch_of};

const MOST_MICROVMS: usize = 4;
const READ: &str = "with lock: seen = [globals().get('number', 0), int(os.path.exists('/n') and Path('/n').read_text())]\nseen";
/// A write that a crash has cut may still be going on when the next read comes.
const LOCK: &str = "lock = globals().setdefault('lock', __import__('threading').Lock())";

pub(super) struct Run {
    world: World,
    cap: Cap,
    rng: Rng,
    live: Vec<(Vm, Model)>,
    /// How long each kind of operation last took, which is the span that its kill is drawn from.
    spans: BTreeMap<String, Duration>,
    counts: BTreeMap<&'static str, u32>,
}

impl Run {
    pub(super) async fn new(seed: u64) -> Self {
        seal().unwrap();
        let (cap, dir) = (Cap::new(4096), TempDir::new().unwrap());
        // Not a tmpfs, where merely reading a hole of a mapped file takes room.
        let disk = "truncate -s 12G disk; mke2fs -qt ext4 -m 0 -E lazy_journal_init disk; mount -o loop,noinit_itable disk .";
        sh(&format!("cd {:?}; {disk}", dir.path())).unwrap();
        let world = World::around(
            Server::start_in(dir, &(SMALL_GUESTS.to_owned() + &settings(&cap))).unwrap(),
        );
        world.build_probe(60).await;
        let (spans, counts) = Default::default();
        Self { world, cap, rng: Rng::with_seed(seed), live: Vec::new(), spans, counts }
    }

    pub(super) async fn step(&mut self, number: u32, kills_server: bool) {
        let (index, operation) = self.choose(number);
        let kind = format!("{operation:?}").split('(').next().unwrap().to_owned();
        // A guest's own writes fail on a full disk, as they would anywhere.
        let fills_disk = !matches!(operation, Write(_) | Stop) && self.rng.u8(..15) == 0;
        println!(
            "{number}: {operation:?} on {:?}, kill {kills_server}, full {fills_disk}",
            self.live.get(index).map(|it| it.0.id)
        );
        let filler = self.world.data_dir().with_file_name("filler");
        if fills_disk {
            self.count("full disks");
            sh(&format!("fallocate -l $(df -B1 --output=avail {:?} | tail -1) {filler:?} 2>&- || true; cat /dev/zero >>{filler:?} 2>&- || true", self.world.data_dir())).unwrap();
        }
        let span = self.spans.get(&kind).copied().unwrap_or(Duration::from_millis(100));
        let (delay, started) = (span.mul_f32(self.rng.f32()), Instant::now());
        let kill = async {
            if kills_server {
                tokio::time::sleep(delay).await;
                self.world.signal(Signal::KILL).unwrap();
            }
        };
        let outcome = tokio::join!(self.perform(index, operation), kill).0;
        if kills_server {
            self.count("kills of the server");
            self.world.crash(&settings(&self.cap)).await;
        }
        if fills_disk {
            fs::remove_file(filler).unwrap();
        } else if !kills_server {
            assert!(outcome.is_ok(), "{outcome:?}");
            self.spans.insert(kind, started.elapsed());
        }
        self.record(index, operation, outcome).await;
        match self.rng.u8(..40) {
            0 | 1 if !self.live.is_empty() => self.kill_vmm(index.min(self.live.len() - 1)).await,
            2 => {
                self.count("reloads");
                self.world.reload().await;
            }
            _ => {}
        }
    }

    pub(super) async fn finish(mut self) {
        for index in 0..self.live.len() {
            let seen = self.perform(index, Read).await;
            self.record(index, Read, Ok(seen.unwrap())).await;
        }
        self.live.clear();
        self.settle().await;
        let world = &self.world;
        let has_all_ended = async || {
            world
                .api
                .microvms(&[])
                .await
                .unwrap()
                .iter()
                .all(|it| it.microvm.summary.state == Terminated)
        };
        until("no record is left in a passing state", has_all_ended).await;
        world.ok("image rm probe");
        let is_empty = |name| world.listing(name).is_empty();
        until("all files are gone", async || {
            ["microvms", "cells", "templates"].into_iter().all(is_empty)
                && world.layers().is_empty()
        })
        .await;
        assert_eq!((processes_in(&self.cap.name), world.mounts()), (vec![], [].into()));
        // Loopback, and two networks that are made ahead.
        until("all links are gone", async || world.links().len() <= 3).await;
        let open = world.open_files();
        assert!(
            open.len() < 60 && !open.iter().any(|it| it.starts_with(world.agent_dir(""))),
            "{open:?}"
        );
        eprintln!("{:?}", self.counts);
    }

    fn choose(&mut self, number: u32) -> (usize, Operation) {
        let all = [
            Launch,
            Write(number),
            Write(number),
            Read,
            Read,
            Suspend,
            Suspend,
            Resume,
            Stop,
            Fork,
            Checkpoint,
            RollBack,
            Terminate,
        ];
        if self.live.is_empty() {
            return (0, Launch);
        }
        let index = self.rng.usize(..self.live.len());
        match self.rng.choice(all).unwrap() {
            Launch | Fork if self.live.len() >= MOST_MICROVMS => (index, Terminate),
            RollBack if !self.live[index].1.surely_has_checkpoint() => (index, Checkpoint),
            operation => (index, operation),
        }
    }

    async fn perform(&self, index: usize, operation: Operation) -> Result<Answer> {
        let api = &self.world.api;
        let born = async |id| api.started(id).await.map(|()| Answer::Born(id));
        let launch = launch_of(PROBE, idle(3600, 3600));
        let Some((vm, _)) = self.live.get(index).filter(|_| operation != Launch) else {
            return Ok(born(api.run(&launch).await?.summary.microvm_id).await?);
        };
        let eval = async |code: &str| {
            let response = vm
                .app
                .request(Method::POST, "/eval")
                .body(format!("{LOCK}\n{code}"))
                .send()
                .await?;
            anyhow::Ok(response.error_for_status()?.text().await?)
        };
        match operation {
            Launch => unreachable!(),
            Read => return Ok(Answer::Seen(serde_json::from_str(&eval(READ).await?)?)),
            Fork => return Ok(born(api.fork(vm.id, &Default::default()).await?[0].id()).await?),
            Write(it) => drop(
                eval(&format!(
                    "with lock: number = {it}; Path('/n').write_text('{it}'); os.sync()\n0"
                ))
                .await?,
            ),
            Suspend => api.change_and_wait(vm.id, Change::Suspend).await?,
            Resume => api.change_and_wait(vm.id, Change::Resume).await?,
            Terminate => api.change(vm.id, Change::Terminate).await?,
            Stop => drop(api.stop(vm.id).await?),
            Checkpoint => drop(
                api.checkpoint(vm.id, &TakeCheckpoint { name: "it".into(), replace: true }).await?,
            ),
            RollBack => drop(api.roll_back(vm.id, None).await?),
        }
        Ok(Answer::Done)
    }

    async fn record(&mut self, index: usize, operation: Operation, outcome: Result<Answer>) {
        self.count(if outcome.is_ok() { "acknowledged" } else { "not acknowledged" });
        match (operation, outcome) {
            (_, Ok(Answer::Born(id))) => {
                let model =
                    if operation == Fork { self.live[index].1.child() } else { Model::new() };
                self.live.push((self.world.find(&id.to_string()).await, model));
            }
            (_, Ok(Answer::Seen(state))) => self.live[index].1.observe(state),
            (Launch, _) => {}
            (Terminate, outcome) => {
                let vm = self.live.remove(index).0;
                if outcome.is_ok() {
                    vm.reaches(Terminated).await;
                }
            }
            (_, outcome) => self.live[index].1.apply(operation, outcome.is_ok()),
        }
        self.settle().await;
    }

    /// Ends those that nobody was told of. Then the model's are all at rest, and no others live.
    async fn settle(&self) {
        let expected = BTreeSet::from_iter(self.live.iter().map(|it| it.0.id.to_string()));
        until("all are at rest", async || {
            let mut alive = BTreeSet::new();
            // The server's records may lag behind a full disk, so its folders say who there is.
            for id in
                self.world.listing("microvms").into_iter().filter(|it| it.starts_with("microvm-"))
            {
                if !expected.contains(&id) {
                    let _ = self.world.api.change(id.parse().unwrap(), Change::Terminate).await;
                }
                alive.insert(id);
            }
            let lost = Vec::from_iter(expected.difference(&alive));
            assert!(lost.is_empty(), "{lost:?} were lost");
            let states = futures::future::join_all(self.live.iter().map(|it| it.0.state())).await;
            alive == expected && states.iter().all(|it| matches!(it, Running | Suspended | Stopped))
        })
        .await;
    }

    /// Only a running one is lost by that.
    async fn kill_vmm(&mut self, index: usize) {
        let vm = &self.live[index].0;
        let Some(cell) = self.world.cell_of(vm) else { return };
        if vm.state().await == Running {
            cell.kill();
            assert_eq!(self.live.remove(index).0.end().await, "Internal service error.");
        } else {
            self.world.lose_process(vm.id).await;
        }
        self.count("kills of a VMM");
    }

    fn count(&mut self, what: &'static str) {
        *self.counts.entry(what).or_default() += 1;
    }
}

#[derive(Debug)]
enum Answer {
    Done,
    Seen(State),
    Born(MicrovmId),
}

/// With no reserve, a full disk is met in the middle of the work and not at its door.
fn settings(cap: &Cap) -> String {
    format!("{}disk_reserve_mib = 0", cap.setting())
}
