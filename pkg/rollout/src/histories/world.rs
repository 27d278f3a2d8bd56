//! The truth about a cluster, and the promises that are checked at each write to it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use machinist_api::keys;
use machinist_api::node::{Action, MachineOSNode, Step, Target};
use machinist_api::rollout::RolloutRecord;
use machinist_harness::SimulatedHost;
use serde_json::{Value, json};

use super::store::{Nodes, Objects};
use crate::controller::writes::difference;
use crate::fixtures;
use crate::fleet::Ledger;
use crate::marks::is_held;
use crate::member::{action, holds_slot};
use crate::pool::{Pool, Rollout};

pub(super) const POOL: &str = "worker";

pub(super) fn image(number: usize) -> Target {
    Target { reference: format!("os@sha256:{number:02}"), ..Target::default() }
}

#[derive(Default)]
pub(super) struct Machine {
    pub(super) host: SimulatedHost,
    pub(super) has_pods: bool,
    pub(super) is_cordoned_by_admin: bool,
    pub(super) is_control_plane: bool,
}

/// A write that a leader has sent.
pub(super) enum Write {
    Object(String, Value),
    Node(String, Value),
    /// With the version that it replaces.
    Ledger(usize, Ledger),
}

pub(super) struct World {
    pub(super) now: Timestamp,
    pub(super) nodes: Nodes,
    pub(super) objects: Objects,
    /// Every version.
    pub(super) rollouts: Vec<Rollout>,
    pub(super) ledgers: Vec<Ledger>,
    pub(super) machines: BTreeMap<String, Machine>,
    /// The image of the last edit, and the pool's retry annotation.
    pub(super) declared: Target,
    pub(super) retry: Option<String>,
    limit: usize,
    /// The images that a canary has soaked, or that all nodes have run.
    proved: BTreeSet<String>,
}

impl World {
    pub(super) fn new(count: usize, control_planes: usize, limit: usize) -> Self {
        let policy = json!({"canary": {"soak": "30s"}, "rebootTimeout": "5m", "drainTimeout": "2m", "maxStaging": 2});
        let pool =
            fixtures::pool(POOL, &json!({"pool": {"maxUnavailable": limit}, "rollout": policy}));
        let mut rollout = Arc::unwrap_or_clone(pool.rollout.unwrap());
        rollout.record = RolloutRecord { last_good: Some(image(0)), ..RolloutRecord::default() };
        let mut world = Self {
            now: "2026-01-01T00:00:00Z".parse().unwrap(),
            nodes: Nodes::new(),
            objects: Objects::new(),
            rollouts: vec![rollout],
            ledgers: vec![Ledger::new()],
            machines: BTreeMap::new(),
            declared: image(0),
            retry: None,
            limit,
            proved: [image(0).reference].into(),
        };
        for number in 0..count {
            let host = SimulatedHost { booted: image(0).reference, ..SimulatedHost::default() };
            let is_control_plane = number < control_planes;
            let machine = Machine { host, has_pods: true, is_control_plane, ..Machine::default() };
            world.machines.insert(format!("n{number}"), machine);
            world.register(&format!("n{number}"));
        }
        world
    }

    pub(super) fn rollout(&self) -> &Rollout {
        self.rollouts.last().unwrap()
    }

    pub(super) fn edit(&mut self, change: impl FnOnce(&mut Rollout)) {
        let mut rollout = self.rollout().clone();
        change(&mut rollout);
        if rollout != *self.rollout() {
            self.proved.extend(rollout.record.last_good.iter().map(|it| it.reference.clone()));
            self.rollouts.push(rollout);
        }
    }

    pub(super) fn pool(rollout: &Rollout) -> Pool {
        let selector = Some([("role", POOL)].into_iter().collect());
        Pool { selector, rollout: Some(Arc::new(rollout.clone())) }
    }

    pub(super) fn register(&mut self, name: &str) {
        let machine = self.machines.get_mut(name).unwrap();
        machine.is_cordoned_by_admin = false;
        let mut labels = json!({"role": POOL});
        if machine.is_control_plane {
            labels["node-role.kubernetes.io/control-plane"] = "".into();
        }
        self.nodes.create(name, json!({"metadata": {"labels": labels}}));
        self.run_kubelet(name);
    }

    pub(super) fn run_kubelet(&mut self, name: &str) {
        let host = &self.machines[name].host;
        let ready =
            json!({"type": "Ready", "status": if host.is_ready() { "True" } else { "False" }});
        let status = json!({"conditions": [ready], "nodeInfo": {"bootID": host.boot_id()}});
        self.nodes.patch(name, &json!({"status": status}));
    }

    /// The agent's pod runs only where the label is.
    pub(super) fn run_agent(&mut self, name: &str) {
        let node = self.nodes.get(name).filter(|it| it.labels().contains_key(keys::ROLLOUT_POOL));
        let (Some(node), Some(object)) = (node, self.objects.get(name)) else { return };
        let is_alone = self.machines.len() == 1;
        let machine = self.machines.get_mut(name).unwrap();
        let reboots = machine.host.reboots.len();
        let Some(status) = machine.host.answer(&object) else { return };
        if machine.host.reboots.len() > reboots {
            let is_drained = node.spec.unschedulable && !machine.has_pods;
            assert!(is_drained || is_alone, "{name} has rebooted undrained");
        }
        let old = self.objects.json(name).unwrap()["status"].take();
        self.objects.patch(name, &json!({"status": difference(&old, &json!(status))}));
        self.run_kubelet(name);
    }

    /// Returns whether the write was accepted.
    pub(super) fn apply(&mut self, write: &Write) -> bool {
        match write {
            Write::Ledger(version, ledger) => {
                let is_current = *version == self.ledgers.len();
                self.ledgers.extend(is_current.then(|| ledger.clone()));
                is_current
            }
            Write::Node(name, patch) => {
                let is_accepted = self.nodes.patch(name, patch);
                self.check_budget();
                is_accepted
            }
            Write::Object(name, patch) => {
                let before = self.objects.get(name);
                let is_accepted = self.objects.patch(name, patch);
                if let (true, Some(before)) = (is_accepted, before) {
                    self.check_step(&before, &self.objects.get(name).unwrap());
                }
                self.check_budget();
                is_accepted
            }
        }
    }

    fn check_step(&mut self, before: &MachineOSNode, after: &MachineOSNode) {
        let (old, new) = (&before.spec, &after.spec);
        let is_disruptive = matches!(action(new), Some(Action::Reboot | Action::ApplyLive));
        if old.step == Step::Soaking && new.request.is_none() && new.failure.is_none() {
            self.proved.extend(old.target.iter().map(|it| it.reference.clone()));
        }
        if is_disruptive && old.request != new.request && !new.is_returning {
            let target = &new.target.as_ref().unwrap().reference;
            let is_canary = new.slot.unwrap().is_canary;
            assert!(is_canary || self.proved.contains(target), "{target} has had no canary");
        }
    }

    fn check_budget(&self) {
        let is_disrupted = |name: &&String| {
            let Some(node) = self.nodes.get(name) else { return false };
            let owns = |it: &Arc<MachineOSNode>| machinist_api::meta::is_owned_by(&**it, &*node);
            let object = self.objects.get(name).filter(|it| !it.is_restored()).filter(owns);
            node.labels().contains_key("role")
                && (is_held(&node) || object.is_some_and(|it| holds_slot(&it.spec)))
        };
        let disrupted = Vec::from_iter(self.machines.keys().filter(is_disrupted));
        assert!(disrupted.len() <= self.limit, "over budget: {disrupted:?}");
        let control_planes = disrupted.iter().filter(|name| self.machines[**name].is_control_plane);
        assert!(control_planes.count() <= 1, "two of the control plane: {disrupted:?}");
    }
}
