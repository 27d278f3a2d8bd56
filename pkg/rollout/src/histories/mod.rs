//! Seeded histories of edits, pauses, failures, crashes, stale caches and late writes.
//!
//! `world.rs` checks the budget, the canary and the drain at each write. Once the history has ended,
//! the cluster must come to rest, with no cordon of ours, and on the image if nothing speaks against it.

mod leader;
mod store;
mod world;

use std::time::Duration;

use fastrand::Rng;
use kube::ResourceExt;
use machinist_api::node::Step;
use machinist_harness::Flaw;
use serde_json::{Value, json};

use self::leader::Leader;
use self::world::{POOL, World, Write, image};
use crate::marks::{Mark, is_held, is_marked};
use crate::words::later;

const SEEDS: &str = "0..100";
const EVENTS: usize = 1200;
const EVERYTHING: [usize; 3] = [usize::MAX; 3];

struct History {
    rng: Rng,
    world: World,
    leader: Leader,
    /// Writes of deposed leaders that have yet to arrive.
    late: Vec<Write>,
    backups: Vec<(String, Value)>,
    images: usize,
}

impl History {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let world = World::new(rng.usize(1..=6), rng.usize(0..=3), rng.usize(1..=3));
        Self {
            rng,
            world,
            leader: Leader::default(),
            late: Vec::new(),
            backups: Vec::new(),
            images: 0,
        }
    }

    fn event(&mut self) {
        let name = self.rng.choice(self.world.machines.keys()).unwrap().clone();
        match self.rng.usize(..100) {
            0..4 => self.round(),
            4..30 => self.leader.watch(&self.world, [(); 3].map(|()| self.rng.usize(..6))),
            30..60 => {
                let writes = self.leader.sync_node(&mut self.world, &name);
                self.send(writes);
            }
            60..70 => {
                let writes = self.leader.sync_slots(&self.world);
                self.send(writes);
            }
            70..74 => self.leader.sync_pool(&mut self.world),
            74..90 => self.world.run_agent(&name),
            90..92 => {
                let seconds = [1, 5, 40, 400][self.rng.usize(..4)];
                self.world.now = later(self.world.now, Duration::from_secs(seconds));
            }
            92..94 if !self.late.is_empty() => {
                let write = self.late.swap_remove(self.rng.usize(..self.late.len()));
                self.world.apply(&write);
            }
            92..97 => {
                let is_open = self.world.nodes.get(&name).is_some_and(|it| !it.spec.unschedulable);
                self.world.machines.get_mut(&name).unwrap().has_pods |= is_open;
            }
            _ => self.disturb(&name),
        }
    }

    /// The leader may be lost at any write, which then arrives late or never.
    fn send(&mut self, writes: Vec<Write>) {
        for write in writes {
            if self.rng.usize(..12) == 0 {
                self.late.push(write);
                let World { nodes, objects, rollouts, .. } = &self.world;
                let all = [nodes.log.len(), objects.log.len(), rollouts.len()];
                let seen = all.map(|all| all.saturating_sub(self.rng.usize(..10)).max(1));
                self.leader = Leader::default();
                // No sync starts before the first list, and that shows every node.
                let listed = 2 * self.world.machines.len();
                return self.leader.watch(&self.world, [seen[0].max(listed), seen[1], seen[2]]);
            }
            if !self.world.apply(&write) {
                return;
            }
        }
    }

    fn disturb(&mut self, name: &str) {
        let (world, rng) = (&mut self.world, &mut self.rng);
        let node = world.nodes.get(name).unwrap();
        let machine = world.machines.get_mut(name).unwrap();
        match rng.usize(..20) {
            0..3 => {
                self.images += 1;
                world.declared = image(rng.usize(self.images.saturating_sub(1)..=self.images));
                let flaw =
                    [Flaw::FailsUnit, Flaw::FallsBack, Flaw::StaysNotReady].get(rng.usize(..6));
                for machine in world.machines.values_mut() {
                    let flaw =
                        flaw.filter(|_| rng.bool()).map(|it| (image(self.images).reference, *it));
                    machine.host.flaws.extend(flaw);
                }
            }
            3..6 => world.edit(|rollout| rollout.spec.paused = rng.usize(..4) == 0),
            6 => world.retry = Some(rng.u32(..).to_string()),
            7 => machine.host.failing_pulls = 2,
            8..10 => machine.host.is_live = rng.bool(),
            10..12 => machine.host.holds_reboot = rng.usize(..3) == 0,
            12..14 => machine.host.is_silent = rng.usize(..3) == 0,
            14 if !is_held(&node) => {
                machine.is_cordoned_by_admin ^= true;
                let spec = json!({"unschedulable": machine.is_cordoned_by_admin});
                world.nodes.patch(name, &json!({"spec": spec}));
            }
            15 => world.objects.delete(name),
            16 => self.backups.extend(world.objects.json(name).map(|it| (name.to_owned(), it))),
            17 if let Some((name, mut backup)) = self.backups.pop() => {
                backup["status"].take();
                world.objects.delete(&name);
                world.objects.create(&name, backup);
            }
            18 => {
                world.nodes.delete(name);
                world.register(name);
            }
            19 if node.labels().contains_key("role") || !is_marked(&node) => {
                let role = Some(POOL).filter(|_| !node.labels().contains_key("role"));
                world.nodes.patch(name, &json!({"metadata": {"labels": {"role": role}}}));
            }
            _ => {}
        }
    }

    /// Gives every node one sync with current caches, and its agent one turn.
    fn round(&mut self) {
        let (world, leader) = (&mut self.world, &mut self.leader);
        let names = Vec::from_iter(world.machines.keys().cloned());
        for name in &names {
            leader.watch(world, EVERYTHING);
            leader.sync_pool(world);
            leader.watch(world, EVERYTHING);
            let mut all = leader.sync_slots(world);
            all.extend(leader.sync_node(world, name));
            let _ = all.iter().all(|write| world.apply(write));
            world.run_agent(name);
        }
    }

    /// Runs everything without faults, until an hour passes in which nothing is written.
    fn settle(&mut self) {
        let writes = |it: &World| {
            [it.nodes.log.len(), it.objects.log.len(), it.rollouts.len(), it.ledgers.len()]
        };
        let mut quiet_rounds = 0;
        for _ in 0..600 {
            let before = writes(&self.world);
            self.round();
            let world = &mut self.world;
            quiet_rounds = if writes(world) == before { quiet_rounds + 1 } else { 0 };
            if quiet_rounds > 12 {
                return;
            }
            world.now = later(world.now, Duration::from_secs(1 << quiet_rounds));
        }
        panic!("it never comes to rest");
    }

    fn end(&mut self) {
        self.world.edit(|rollout| rollout.spec.paused = false);
        for machine in self.world.machines.values_mut() {
            (machine.host.holds_reboot, machine.host.is_silent) = (false, false);
        }
        self.settle();
        for write in std::mem::take(&mut self.late) {
            self.world.apply(&write);
        }
        self.leader = Leader::default();
        self.settle();
        for (name, machine) in &self.world.machines {
            let node = self.world.nodes.get(name).unwrap();
            let is_as_found =
                node.spec.unschedulable == machine.is_cordoned_by_admin && !is_held(&node);
            let is_member = node.labels().contains_key("role");
            assert!(is_as_found && is_marked(&node) == is_member, "{name}");
        }

        // A good image reaches every node that is Ready, unless those that are not use up the budget.
        let names = Vec::from_iter(self.world.machines.keys().cloned());
        for name in &names {
            self.world.nodes.patch(name, &json!({"spec": {"unschedulable": null}}));
            self.world.machines.get_mut(name).unwrap().host.flaws.clear();
            self.world.run_kubelet(name);
        }
        self.world.declared = image(99);
        self.settle();
        assert!(self.world.ledgers.last().unwrap().is_empty());
        for name in &names {
            let Some(object) = self.world.objects.get(name) else { continue };
            let is_done = object.spec.step == Step::Idle && object.spec.failure.is_none();
            let is_there = self.world.machines[name].host.image() == image(99).reference;
            assert!(is_done && is_there, "{name}");
        }
    }
}

/// A failing history prints how it ended.
impl Drop for History {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return;
        }
        let World { nodes, objects, rollouts, ledgers, .. } = &self.world;
        for (name, node) in &nodes.log[nodes.log.len().saturating_sub(30)..] {
            let marks = node
                .as_deref()
                .map(|it| (it.uid(), Mark::of(it), it.spec.unschedulable, it.is_ready()));
            println!("Node {name}: {marks:?}");
        }
        for (name, object) in &objects.log[objects.log.len().saturating_sub(60)..] {
            println!(
                "MachineOSNode {name}: {}",
                json!(object.as_ref().map(|it| (it.uid(), &it.spec, &it.status)))
            );
        }
        println!("{:?}\n{:?}", rollouts.last(), &ledgers[ledgers.len().saturating_sub(6)..]);
    }
}

/// `MACHINIST_SEEDS=1000..2000` tries other histories.
#[test]
fn no_history_exceeds_the_budget_reboots_an_undrained_node_leaves_a_cordon_or_loops() {
    let seeds = std::env::var("MACHINIST_SEEDS").unwrap_or(SEEDS.into());
    let (first, end) = seeds.split_once("..").unwrap();
    let seeds = first.parse::<usize>().unwrap()..end.parse().unwrap();
    let (mut reboots, mut bad_images) = (0, 0);
    for seed in seeds.clone() {
        println!("seed {seed}");
        let mut history = History::new(seed as u64);
        history.settle();
        (history.images, history.world.declared) = (1, image(1));
        for _ in 0..EVENTS {
            history.event();
        }
        reboots += history.world.machines.values().map(|it| it.host.reboots.len()).sum::<usize>();
        bad_images += history.world.rollout().record.bad.len();
        history.end();
    }
    // Histories in which nothing happens would prove nothing.
    println!("{reboots} reboots, {bad_images} bad images");
    assert!(reboots >= seeds.len() && bad_images >= seeds.len() / 10);
}
