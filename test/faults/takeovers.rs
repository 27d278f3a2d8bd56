//! A leader is cut off or frozen in the middle of its work, two standbys contest the Lease, and it returns.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use futures::{StreamExt, stream};
use machinist_harness::{Signal, eventually, timeout};
use serde_json::Value;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::invariants::{Election, LEASE_DURATION, RENEW_DEADLINE};
use crate::pool::{MOTD, text};
use crate::proxy::{Aim, Effect, Line, Trouble};
use crate::settings::{choices, is_sample, is_selected, lanes, seed};
use crate::steps::{Step, set_hostname, wait_file, wait_hostname, wait_tidy};
use crate::world::{Manager, World};

const REPLICAS: usize = 3;
const SERIES: usize = 20;
const ROUNDS: usize = 10;
/// An edit takes more writes than this.
const FEWEST_WRITES: usize = 10;
const PAUSE: Duration = Duration::from_millis(400);
/// Leap years, in which any date exists.
const SKEWED_YEARS: [&str; 2] = ["2000", "2104"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Absence {
    CutOff,
    /// The leader loses only the Lease. Its other requests get through, so only its own leadership
    /// check can stop them.
    CutOffFromLease,
    Frozen,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Lease {
    Untouched,
    Deleted,
    Skewed,
}

#[test]
fn a_deposed_leader_does_no_harm() {
    crate::block_on(takeovers());
}

async fn takeovers() {
    println!("FAULTS_SEED={}", seed());
    let names = (1..=if is_sample() { 2 } else { SERIES }).map(|number| number.to_string());
    let names: Vec<_> = names.filter(|number| is_selected(&["takeovers", number])).collect();
    assert!(!names.is_empty(), "FAULTS_ONLY selects no series");

    let (mut tally, mut failed) = (BTreeMap::<_, usize>::new(), Vec::new());
    let all = stream::iter(names).map(async |number| {
        let name = format!("takeovers/{number}");
        (series(choices(&name)).await, name)
    });
    let mut all = all.buffer_unordered(lanes());
    while let Some((outcome, name)) = all.next().await {
        match outcome {
            Ok(rounds) => {
                println!("ok {name}: {} takeovers", rounds.len());
                rounds.into_iter().for_each(|round| *tally.entry(round).or_default() += 1);
            }
            Err(report) => {
                println!("FAILED FAULTS_SEED={} FAULTS_ONLY={name}\n{report}\n", seed());
                failed.push(name);
            }
        }
    }
    for ((absence, lease), count) in tally {
        println!("leader {absence:?}, Lease {lease:?}: {count}");
    }
    assert!(failed.is_empty(), "FAULTS_SEED={} FAULTS_ONLY={}", seed(), failed.join(","));
}

async fn series(mut choices: Rng) -> Result<Vec<(Absence, Lease)>, String> {
    let flags = [
        "--controllers=render,build,config-observer",
        "--build-history-limit=0",
        &format!("--leader-elect-lease-duration={LEASE_DURATION:?}"),
        &format!("--leader-elect-renew-deadline={RENEW_DEADLINE:?}"),
        "--leader-elect-retry-period=600ms",
    ];
    World::run(&flags, async |world| {
        let proxy = world.proxy.clone();
        let follow = async move { proxy.invariants.follow_election().await };
        let _following = AbortOnDropHandle::new(tokio::spawn(follow));
        for step in [Step::CreatePool, Step::Configure, Step::CreateConfigMapSink] {
            step.take(world).await;
        }
        let mut replicas = Replicas { world, managers: Vec::new() };
        replicas.supervise(wait_file(world, MOTD, "one")).await;

        let mut rounds = Vec::new();
        for round in 0..if is_sample() { ROUNDS / 2 } else { ROUNDS } {
            let absences = [Absence::CutOff, Absence::CutOffFromLease, Absence::Frozen];
            let leases = [Lease::Untouched, Lease::Deleted, Lease::Skewed];
            let kind = (absences[round % absences.len()], choices.choice(leases).unwrap());
            replicas.take_over(round, kind, &mut choices).await;
            rounds.push(kind);
        }
        replicas.supervise(assert_tidy(world)).await;
        rounds
    })
    .await
}

struct Replicas<'a> {
    world: &'a World,
    managers: Vec<Manager>,
}

impl Replicas<'_> {
    fn election<T>(&self, read: impl FnOnce(&Election) -> T) -> T {
        read(self.world.proxy.invariants.election.lock().as_ref().unwrap())
    }

    /// Replaces the managers that have exited, waits until all take part, and one leads.
    async fn replenish(&mut self) {
        eventually("there is a leader with standbys", async || {
            self.managers.retain(|manager| manager.process.exit_status().is_none());
            while self.managers.len() < REPLICAS {
                self.managers.push(self.world.launch().await);
            }
            self.election(|election| {
                let mut ids = self.managers.iter().map(|manager| manager.id);
                let all_take_part = ids.clone().all(|id| election.candidates.contains(&id));
                let one_leads = ids.any(|id| election.leader == Some(id));
                (all_take_part && one_leads).then_some(()).ok_or("not yet")
            })
        })
        .await
    }

    /// Keeps the replicas running during `work`, as a kubelet would. On an overloaded machine a
    /// leader can miss so short a deadline by itself.
    async fn supervise<T>(&mut self, work: impl Future<Output = T>) -> T {
        let supervisor = async {
            loop {
                self.replenish().await;
                sleep(PAUSE).await;
            }
        };
        tokio::select! {
            never = supervisor => never,
            outcome = work => outcome,
        }
    }

    async fn take_over(&mut self, round: usize, kind: (Absence, Lease), choices: &mut Rng) {
        let (world, (absence, lease)) = (self.world, kind);
        let proxy = &world.proxy;
        self.replenish().await;
        proxy.note(&format!("round {round}: leader {absence:?}, Lease {lease:?}"));
        let year = choices.choice(SKEWED_YEARS).filter(|_| lease == Lease::Skewed);
        for manager in &self.managers {
            proxy.set_line(manager.id, Line { year, ..Line::default() });
        }
        if let Some(year) = year {
            let is_skewed = |lease: &Value| text(&lease["spec"]["renewTime"]).starts_with(year);
            self.supervise(world.cluster.wait_for("Lease", "machinist", is_skewed)).await;
        }
        let troubles = [Trouble::Lag(PAUSE * 2), Trouble::Dropped, Trouble::Expired];
        let trouble = troubles.get(choices.usize(..troubles.len() * 2));
        let watch_fault = trouble.map(|trouble| proxy.set_watch_fault("leases", *trouble));

        let aim = Aim::WriteAfter(choices.usize(..FEWEST_WRITES).into());
        let trap = proxy.set_trap(aim, Effect::Detain);
        let motd = format!("round-{round}");
        world.pool().set_motd(&motd).await;
        set_hostname(world, &motd).await;
        let sprung = tokio::time::timeout(timeout(), trap.sprung.cancelled());
        self.supervise(sprung).await.expect("too few writes");
        self.replenish().await;

        let leader = self.election(|election| election.leader.unwrap());
        let deposed = self.managers.extract_if(.., |it| it.id == leader).next().unwrap().process;
        let is_cut = absence != Absence::CutOffFromLease;
        proxy.set_line(leader, Line { is_cut, is_lease_cut: true, year });
        if absence == Absence::Frozen {
            // What it has started reaches the proxy first. Whatever arrives later is a new write.
            sleep(PAUSE).await;
            deposed.signal(Signal::STOP);
        }
        if lease == Lease::Deleted {
            sleep(LEASE_DURATION.mul_f64(choices.f64() / 2.0)).await;
            world.cluster.delete("Lease", "machinist").await;
        }

        // Both the old leader and the new one have something to write throughout.
        let mut edits = 0;
        while self.election(|election| election.leader == Some(leader)) {
            edits += 1;
            assert!(PAUSE * edits < timeout(), "no standby takes over");
            set_hostname(world, &format!("{motd}-{edits}")).await;
            sleep(PAUSE).await;
        }
        let hostname = format!("{motd}-last");
        set_hostname(world, &hostname).await;
        watch_fault.iter().for_each(|fault| fault.lifted.cancel());
        let converged = async || {
            wait_file(world, MOTD, &motd).await;
            wait_hostname(world, &hostname).await;
        };
        // The old leader returns either during its successor's work, or after it.
        if choices.bool() {
            self.supervise(converged()).await;
        }

        proxy.note(&format!("manager {leader} returns"));
        deposed.signal(Signal::CONT);
        proxy.set_line(leader, Line::default());
        trap.released.cancel();
        let status = deposed.wait_exit().await;
        assert_eq!(status.code(), Some(1), "a deposed leader must exit with an error");
        self.supervise(converged()).await;
    }
}

async fn assert_tidy(world: &World) {
    wait_tidy(world).await;
    // Longer than the collector of renders waits.
    assert!(world.lull(PAUSE * 4, timeout()).await, "the leader does not come to rest");
    world.assert_no_writes(sleep(PAUSE * 4)).await;
}
