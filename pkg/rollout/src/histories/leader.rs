//! A manager that takes the same decisions as `controller`, from caches that lag as a test likes.

use std::collections::HashMap;

use kube::ResourceExt;
use machinist_api::meta::is_owned_by;
use serde_json::json;

use super::world::{POOL, World, Write};
use crate::controller::writes::difference;
use crate::fleet::{CLUSTER, Fleet, Surroundings, Survey, Tag, choose};
use crate::marks::{self, is_cordoned_for, is_held, is_marked};
use crate::member::holds_slot;
use crate::record::next_record;
use crate::step::{self, Look, Pods, Situation};
use crate::words::{EVICTING, cause};

#[derive(Default)]
pub(super) struct Leader {
    pub(super) fleet: Fleet,
    /// How many events of Nodes, MachineOSNodes and the pool it has seen.
    pub(super) seen: [usize; 3],
    ledger_version: Option<usize>,
}

impl Leader {
    /// Delivers up to this many events of each kind.
    pub(super) fn watch(&mut self, world: &World, counts: [usize; 3]) {
        for (name, node) in world.nodes.log.iter().skip(self.seen[0]).take(counts[0]) {
            self.fleet.set_node(name, node.clone());
            self.seen[0] += 1;
        }
        for (name, object) in world.objects.log.iter().skip(self.seen[1]).take(counts[1]) {
            self.fleet.set_object(name, object.clone());
            self.seen[1] += 1;
        }
        for rollout in world.rollouts.iter().skip(self.seen[2]).take(counts[2]) {
            self.fleet.set_pool(POOL, Some(World::pool(rollout)));
            self.seen[2] += 1;
        }
    }

    /// The writes for one node, each of which is sent only if the one before it was accepted.
    pub(super) fn sync_node(&self, world: &mut World, name: &str) -> Vec<Write> {
        let Some(entry) = self.fleet.entry(name) else { return Vec::new() };
        let unmark = |node| marks::patch(node, None).map(|patch| Write::Node(name.into(), patch));
        let is_stored = |world: &World| {
            world.objects.get(name).and_then(|it| it.uid())
                == entry.object.as_ref().and_then(|it| it.uid())
        };
        let situation = entry.situation(self.fleet.progress_of(entry), world.now);
        let Some(situation) = situation.filter(|it| is_owned_by(it.object, it.node)) else {
            let owner = world.nodes.get(name);
            match (&entry.node, &entry.object) {
                (_, Some(object))
                    if !owner.is_some_and(|it| is_owned_by(&**object, &*it))
                        && is_stored(world) =>
                {
                    world.objects.delete(name);
                }
                (Some(node), None) if entry.rollout.is_some() => {
                    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": name, "uid": node.uid()});
                    let metadata = json!({"ownerReferences": [owner]});
                    world
                        .objects
                        .create(name, json!({"metadata": metadata, "spec": {"pool": POOL}}));
                }
                (Some(node), None) if is_stored(world) => return Vec::from_iter(unmark(node)),
                _ => {}
            }
            return Vec::new();
        };
        let Situation { node, object, .. } = situation;
        let mut next = step::next(situation);
        if let Some(look) = next.look {
            let mut pods = Pods::default();
            if look == Look::Evict {
                let slot = object.spec.slot.unwrap();
                if !world
                    .nodes
                    .get(name)
                    .is_some_and(|it| it.uid() == node.uid() && is_cordoned_for(&it, slot))
                {
                    return Vec::new();
                }
                let had_pods = std::mem::take(&mut world.machines.get_mut(name).unwrap().has_pods);
                pods.remaining = had_pods.then(|| cause(EVICTING, ""));
            }
            next = step::next(Situation { pods: Some(&pods), ..situation });
        }
        if next.has_left {
            if !is_stored(world) {
                return Vec::new();
            }
            world.objects.delete(name);
            return Vec::from_iter(unmark(node));
        }
        let spec = difference(&json!(object.spec), &json!(next.spec));
        let patch =
            json!({"metadata": {"resourceVersion": object.resource_version()}, "spec": spec});
        let store = (next.spec != object.spec).then(|| Write::Object(name.into(), patch));
        let version = world.objects.get(name).and_then(|it| it.resource_version());
        if store.is_none()
            && (is_held(node) || holds_slot(&object.spec))
            && version != object.resource_version()
        {
            return Vec::new();
        }
        let mut stored = object.clone();
        stored.spec = next.spec;
        let mark = marks::patch(node, Some(&stored)).map(|patch| Write::Node(name.into(), patch));
        store.into_iter().chain(mark).collect()
    }

    pub(super) fn sync_slots(&mut self, world: &World) -> Vec<Write> {
        let version = *self.ledger_version.get_or_insert_with(|| {
            self.fleet.set_ledger(world.ledgers.last().unwrap().clone());
            world.ledgers.len()
        });
        self.fleet.give_turns(&|_| false);
        let survey =
            |name: &String| (name.clone(), Survey { demand: Default::default(), at: world.now });
        let choice = choose(
            &self.fleet,
            &Surroundings {
                surveys: &HashMap::from_iter(world.machines.keys().map(survey)),
                fresh_from: world.now,
                valid_from: world.now,
                allowed: &|_| 0,
                is_superseded: &|_| false,
                now: world.now,
            },
        );
        let mut ledger = self.fleet.ledger().clone();
        let vanished = self.fleet.tagged(CLUSTER, Tag::Vanished);
        let vanished = vanished.filter(|rank| {
            world.objects.get(&rank.name).is_none()
                && !world.nodes.get(&rank.name).is_some_and(|it| is_marked(&it))
        });
        for rank in self.fleet.tagged(CLUSTER, Tag::Finished).chain(vanished) {
            ledger.remove(&rank.name);
        }
        let is_stale = choice.grants.iter().any(|(_, grant)| {
            self.seen[2] < world.rollouts.len() || (grant.is_alone && world.machines.len() > 1)
        });
        ledger.extend(choice.grants);
        if is_stale || ledger == *self.fleet.ledger() {
            return Vec::new();
        }
        self.ledger_version = None;
        vec![Write::Ledger(version, ledger)]
    }

    pub(super) fn sync_pool(&self, world: &mut World) {
        if self.seen[2] == world.rollouts.len() {
            let (rollout, retry) = (world.rollout(), world.retry.as_deref());
            let target = Some(world.declared.clone()).filter(|_| !rollout.spec.paused);
            let record = next_record(&self.fleet, rollout, target, retry, world.now);
            world.edit(|rollout| rollout.record = record);
        }
    }
}
