//! One run of a workload: without faults to record it, or with one to compare.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use machinist_harness::{Server, timeout};

use crate::cases::{Case, Fault, Target};
use crate::decoy;
use crate::proxy::{Aim, Counts, Effect, Trap, Trouble};
use crate::state::State;
use crate::steps::Step;
use crate::store::is_scratch;
use crate::workloads::Workload;
use crate::world::World;

/// Longer than the pauses that a manager makes by itself in the course of a stage.
const AT_REST: Duration = Duration::from_millis(400);
const BETWEEN_STAGES: Duration = Duration::from_millis(200);
/// A manager waits 2 s for its cache to show a write. Staleness matters once it has given up.
const STALE_MILLIS: std::ops::Range<u64> = 2200..2800;

pub(crate) struct Recording {
    pub(crate) workload: &'static Workload,
    pub(crate) counts: Counts,
    pub(crate) watched: BTreeSet<String>,
    /// The resources of which the manager creates objects that it must make again if deleted.
    pub(crate) created: BTreeSet<String>,
    /// After each stage, the prelude's first.
    states: Vec<State>,
}

fn flags(workload: &Workload) -> Vec<&'static str> {
    // A successor would wait out the lease of each manager that is killed.
    [workload.controllers.flags, &["--leader-elect=false"]].concat()
}

async fn take(world: &World, stage: &[Step]) {
    let _servers = world.servers.lock().await;
    for step in stage {
        step.take(world).await;
    }
}

pub(crate) async fn record(workload: &'static Workload) -> Result<Recording, String> {
    World::run(&flags(workload), async |world| {
        let (mut states, mut earlier) = (Vec::new(), 0);
        let read = async || State::read(world, workload.controllers.kinds).await.unwrap();
        for (index, stage) in workload.prelude.iter().chain(workload.stages).enumerate() {
            if index == workload.prelude.len() {
                let mut ledger = world.proxy.ledger.lock();
                (ledger.counts, earlier) = (Counts::default(), ledger.created.len());
            }
            take(world, stage).await;
            for step in *stage {
                step.confirm(world).await;
            }
            assert!(world.lull(AT_REST * 3, timeout()).await, "the manager does not come to rest");
            states.push(read().await);
        }
        let recording = {
            let ledger = world.proxy.ledger.lock();
            let created = ledger.created[earlier..].iter().map(|it| it.resource.clone());
            Recording {
                workload,
                counts: ledger.counts.clone(),
                watched: ledger.watched.keys().cloned().collect(),
                // Deleting its Job is how a user interrupts a build.
                created: created.filter(|resource| resource != "jobs").collect(),
                states,
            }
        };

        // Neither a new process nor a resync may find anything to write.
        world.flags.borrow_mut().push("--resync-period=400ms".into());
        let restart = async {
            world.replace_manager().await;
            world.machines().iter().for_each(|machine| machine.replace_agent());
            world.manager().process.wait_ready().await;
            tokio::time::sleep(AT_REST * 4).await;
        };
        world.assert_no_writes(restart).await;
        recording
    })
    .await
}

/// The target may not occur, since a sync that sees two changes at once makes fewer writes.
pub(crate) enum Outcome {
    Struck,
    /// With how many writes had the target's label.
    Missed(usize),
}

pub(crate) async fn run(case: &Case<'_>, choices: Rng, is_paced: bool) -> Result<Outcome, String> {
    let workload = case.recording.workload;
    World::run(&flags(workload), async |world| {
        let mut run = Run { world, case, choices };
        for (index, stage) in workload.prelude.iter().enumerate() {
            take(world, stage).await;
            run.reach(index, BETWEEN_STAGES).await;
        }
        world.proxy.ledger.lock().counts = Counts::default();
        world.is_paced.set(is_paced);
        let has_struck = match &case.target {
            Target::Call(label, nth) => run.with_trap(Aim::Call(label.clone(), *nth)).await,
            Target::Each(label) => run.with_trap(Aim::Each(label.clone())).await,
            Target::Watch { resource, needs_decoy } => {
                run.with_watch_fault(resource, *needs_decoy).await
            }
        };
        let writes = world.proxy.ledger.lock().counts.writes.get(case.target.label()).copied();
        if has_struck { Outcome::Struck } else { Outcome::Missed(writes.unwrap_or(0)) }
    })
    .await
}

struct Run<'a> {
    world: &'a World,
    case: &'a Case<'a>,
    choices: Rng,
}

impl Run<'_> {
    fn stages(&self) -> impl Iterator<Item = (usize, &'static [Step])> + use<> {
        let workload = self.case.recording.workload;
        (workload.prelude.len()..).zip(workload.stages.iter().copied())
    }

    /// Compares the whole state once the first kind matches and nothing has happened for `pause`.
    async fn compare(&self, stage: usize, pause: Duration) -> Result<(), String> {
        let (Recording { workload, states, .. }, world) = (self.case.recording, self.world);
        let read = async |kinds| {
            let _servers = world.servers.lock().await;
            State::read(world, kinds).await.map_err(|error| error.to_string())
        };
        let kinds = workload.controllers.kinds;
        // A UID can be compared only beside the object that has it.
        let is_telling =
            |path: &str| path.split(' ').next() == Some(kinds[0]) && !path.ends_with(".uid");
        read(&kinds[..1]).await?.compare(&states[stage], is_telling)?;
        if !matches!(world.manager().process.probe("/readyz").await, Ok((200, _))) {
            return Err("the manager is not ready".into());
        }
        if !world.lull(pause, AT_REST * 10).await {
            return Err("the manager goes on making requests".into());
        }
        read(kinds).await?.compare(&states[stage], |_| true)
    }

    async fn reach(&self, stage: usize, pause: Duration) {
        let what = format!("the manager rests in the state of stage {stage}");
        self.world.wait_for(&what, async || self.compare(stage, pause).await).await;
    }

    async fn with_trap(&mut self, aim: Aim) -> bool {
        let effect = match self.case.fault {
            Fault::Refused(code) => Effect::Refuse(code),
            Fault::LateWrite => Effect::Detain,
            Fault::KillBefore => Effect::Discard,
            Fault::CutDownload => Effect::Cut,
            Fault::SilentDownload => Effect::Stall,
            Fault::WrongBytes => Effect::Corrupt(self.choices.usize(..)),
            _ => Effect::Withhold,
        };
        let trap = self.world.proxy.set_trap(aim, effect);
        let last = self.case.recording.states.len() - 1;
        let script = async {
            for (index, stage) in self.stages() {
                take(self.world, stage).await;
                self.reach(index, if index == last { AT_REST } else { BETWEEN_STAGES }).await;
            }
            if effect == Effect::Detain && trap.sprung.is_cancelled() {
                self.deliver_late(&trap).await;
                self.reach(last, AT_REST).await;
            }
        };
        let sabotage = async {
            trap.sprung.cancelled().await;
            self.follow_up(&trap).await;
            std::future::pending().await
        };
        tokio::select! {
            biased;
            () = sabotage => {}
            () = script => {}
        }
        trap.sprung.is_cancelled()
    }

    /// Releases a held write. A creation or a push has no precondition, so it takes effect even
    /// late.
    async fn deliver_late(&self, trap: &Trap) {
        let (world, proxy) = (self.world, &self.world.proxy);
        proxy.note("the late write is let go");
        let (created, tags) = (proxy.ledger.lock().created.len(), world.store().contents().tags());
        trap.released.cancel();
        world.lull(BETWEEN_STAGES, timeout()).await;

        let Target::Call(label, _) = &self.case.target else { return };
        if label == "post-jobs" {
            // The manager must delete the late Job. Any further Job counts as a duplicate.
            let mut ledger = proxy.ledger.lock();
            let late = ledger.created[created..].iter().position(|it| it.resource == "jobs");
            late.into_iter().for_each(|index| _ = ledger.created.remove(created + index));
        }
        let is_back = |tag: &(String, String)| is_scratch(&tag.0) && !tags.contains(tag);
        if label == "put-manifest" && world.store().contents().tags().iter().any(is_back) {
            world.prune().await;
        }
    }

    /// What happens while a trap holds a write or its reply.
    async fn follow_up(&self, trap: &Trap) {
        let world = self.world;
        let restart = async |server| {
            let _servers = world.servers.lock().await;
            world.proxy.note(&format!("{server:?} restarts"));
            world.cluster.restart(server).await;
        };
        match self.case.fault {
            Fault::LateWrite => return world.replace_sender(self.case.target.label()).await,
            Fault::SilentWrite => return,
            Fault::Kill | Fault::KillBefore => world.replace_sender(self.case.target.label()).await,
            Fault::ApiServerRestart => restart(Server::ApiServer).await,
            Fault::EtcdRestart => restart(Server::Etcd).await,
            _ => {}
        }
        trap.released.cancel();
    }

    async fn with_watch_fault(&mut self, resource: &str, mut needs_decoy: bool) -> bool {
        let (world, fault) = (self.world, self.case.fault);
        let stale = Duration::from_millis(self.choices.u64(STALE_MILLIS));
        let trouble = match fault {
            Fault::DelayedWatch => Trouble::Lag(stale),
            Fault::DroppedWatch => Trouble::Dropped,
            Fault::SilentWatch => Trouble::Silent,
            _ => Trouble::Expired,
        };
        let mut has_struck = false;
        for (index, stage) in self.stages() {
            let watch_fault = world.proxy.set_watch_fault(resource, trouble);
            if trouble == Trouble::Silent && has_struck {
                watch_fault.lifted.cancel();
            }
            let (earlier, watched) = {
                let ledger = world.proxy.ledger.lock();
                (ledger.created.len(), ledger.watched.get(resource).cloned())
            };
            let mut doomed = Vec::new();
            if let Some(watched) = watched.filter(|_| needs_decoy) {
                doomed.extend(decoy::plant(&world.cluster, &watched).await);
                needs_decoy = false;
            }
            take(world, stage).await;

            // Wait until the manager has done all that it can without the events.
            let probe = async || match watch_fault.has_struck() {
                true => Ok(()),
                false => self.compare(index, BETWEEN_STAGES).await,
            };
            world.wait_for("the watch has an event, or the stage ends without", probe).await;
            if watch_fault.has_struck() && matches!(trouble, Trouble::Dropped | Trouble::Expired) {
                world.lull(stale, stale * 3).await;
            }
            if fault == Fault::Unseen && self.case.recording.created.contains(resource) {
                let created = world.proxy.ledger.lock().created[earlier..].to_vec();
                let created = created.into_iter().filter(|it| it.resource == resource);
                doomed.extend(created.map(|it| it.path));
            }
            for path in doomed {
                world.proxy.note(&format!("the test deletes {path}"));
                decoy::remove(&world.cluster, &path).await;
                world.lull(AT_REST / 2, stale).await;
            }
            if matches!(trouble, Trouble::Dropped | Trouble::Expired) {
                watch_fault.lifted.cancel();
            }
            self.reach(index, AT_REST).await;
            has_struck |= watch_fault.has_struck();
        }
        has_struck
    }
}
