//! Every node and pool, filed so that no decision has to look at all of them.
//!
//! An event about a node costs a few operations on sorted sets. Only a change to a pool's settings
//! or images visits each of its nodes.

mod choice;
mod grant;
mod tags;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use machinist_api::node::MachineOSNode;

pub(crate) use self::choice::{Surroundings, Survey, choose};
pub(crate) use self::grant::{Grant, Ledger};
use self::tags::Filing;
pub(crate) use self::tags::{Rank, Tag};
use crate::marks::is_marked;
use crate::member::{Member, is_same, other_claim};
use crate::objects::Node;
use crate::pool::{Pool, Progress, Rollout};
use crate::step::Situation;

/// Stands for a pool's name in the tags that concern the whole cluster.
pub(crate) const CLUSTER: &str = "";

/// What is known of one node.
#[derive(Clone, Default)]
pub(crate) struct Entry {
    pub(crate) node: Option<Arc<Node>>,
    pub(crate) object: Option<Arc<MachineOSNode>>,
    pub(crate) grant: Option<Grant>,
    /// Turns to pull are not stored. A leader that exceeds `maxStaging` for a moment does no harm.
    pub(crate) has_turn: bool,
    /// The rollout that updates it.
    pub(crate) rollout: Option<Arc<Rollout>>,
    /// Why the rollouts that select it must leave it alone.
    pub(crate) other_claim: Option<String>,
    filing: Filing,
}

/// What should be looked at again.
#[derive(Default)]
pub(crate) struct Wakeups {
    pub(crate) nodes: BTreeSet<String>,
    pub(crate) pools: BTreeSet<String>,
    pub(crate) slots: bool,
}

#[derive(Default)]
pub(crate) struct Fleet {
    pools: BTreeMap<String, Pool>,
    rollouts: BTreeMap<String, (Arc<Rollout>, Progress)>,
    entries: BTreeMap<String, Entry>,
    tagged: BTreeMap<String, BTreeMap<Tag, BTreeSet<Arc<Rank>>>>,
    ledger: Ledger,
    wakeups: Wakeups,
}

impl Entry {
    pub(crate) fn member(&self) -> Option<Member<'_>> {
        let (node, object) = (self.node.as_deref()?, self.object.as_deref()?);
        let rollout = self.rollout.as_deref().filter(|it| it.name == object.spec.pool)?;
        Some(Member { node, spec: &object.spec, status: object.status.as_ref(), rollout })
    }

    pub(crate) fn situation(&self, progress: Progress, now: Timestamp) -> Option<Situation<'_>> {
        Some(Situation {
            node: self.node.as_deref()?,
            object: self.object.as_deref()?,
            rollout: self.rollout.as_deref(),
            progress,
            grant: self.grant.as_ref(),
            has_turn: self.has_turn,
            pods: None,
            now,
            watching_since: Timestamp::UNIX_EPOCH,
        })
    }

    /// Whether other nodes wait for this one.
    pub(crate) fn is_urgent(&self) -> bool {
        self.has_turn || self.grant.is_some()
    }

    fn is_ours(&self) -> bool {
        self.rollout.is_some()
            || self.object.is_some()
            || self.node.as_deref().is_some_and(is_marked)
    }
}

impl Fleet {
    pub(crate) fn set_node(&mut self, name: &str, node: Option<Arc<Node>>) {
        let entry = self.entries.entry(name.to_owned()).or_default();
        let old = std::mem::replace(&mut entry.node, node);
        if old.zip(entry.node.as_ref()).is_none_or(|(old, new)| old.differs_from(new)) {
            self.refresh(name);
        }
    }

    pub(crate) fn set_object(&mut self, name: &str, object: Option<Arc<MachineOSNode>>) {
        self.entries.entry(name.to_owned()).or_default().object = object;
        self.refresh(name);
    }

    pub(crate) fn set_pool(&mut self, name: &str, pool: Option<Pool>) {
        if self.pools.get(name) == pool.as_ref() {
            return;
        }
        let old = match pool.clone() {
            Some(pool) => self.pools.insert(name.to_owned(), pool),
            None => self.pools.remove(name),
        };
        let had_rollouts = !self.rollouts.is_empty();
        match pool.as_ref().and_then(|pool| pool.rollout.clone()) {
            Some(rollout) => {
                drop(self.rollouts.insert(name.into(), (rollout, Progress::default())))
            }
            None => drop(self.rollouts.remove(name)),
        }
        if !had_rollouts && self.rollouts.is_empty() {
            return;
        }
        let selects = |node: &Node| old.iter().chain(&pool).any(|pool| pool.selects(node));
        let concerned =
            self.entries.iter().filter(|(_, it)| it.node.as_deref().is_some_and(selects));
        for node in Vec::from_iter(concerned.map(|(node, _)| node.clone())) {
            self.file(&node);
        }
        self.wakeups.pools.insert(name.to_owned());
        self.wakeups.slots = true;
        self.note_progress();
    }

    pub(crate) fn set_ledger(&mut self, ledger: Ledger) {
        let old = std::mem::replace(&mut self.ledger, ledger);
        let all = old.keys().chain(self.ledger.keys());
        let changed = all.filter(|name| old.get(*name) != self.ledger.get(*name));
        for name in BTreeSet::from_iter(changed.cloned()) {
            self.entries.entry(name.clone()).or_default().grant = self.ledger.get(&name).cloned();
            self.file(&name);
        }
        self.note_progress();
    }

    /// Lets as many nodes pull as `maxStaging` allows, in the order in which they will be updated.
    pub(crate) fn give_turns(&mut self, is_superseded: &dyn Fn(&Rollout) -> bool) {
        let mut chosen = Vec::new();
        for (name, (rollout, progress)) in &self.rollouts {
            let may_pull = |is_returning: &bool| {
                rollout.hold(*progress, *is_returning).is_none()
                    && (*is_returning || !is_superseded(rollout))
            };
            let kinds = [true, false].into_iter().filter(may_pull);
            let waiting =
                kinds.flat_map(|is_returning| self.tagged(name, Tag::WantsTurn { is_returning }));
            let free = rollout.policy.max_staging().saturating_sub(self.count(name, Tag::Pulling));
            chosen.extend(waiting.take(free).map(|rank| rank.name.clone()));
        }
        for name in chosen {
            self.entries.entry(name.clone()).or_default().has_turn = true;
            self.file(&name);
        }
    }

    pub(crate) fn take_wakeups(&mut self) -> Wakeups {
        std::mem::take(&mut self.wakeups)
    }

    pub(crate) fn entry(&self, name: &str) -> Option<&Entry> {
        self.entries.get(name)
    }

    pub(crate) fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub(crate) fn rollouts(&self) -> impl Iterator<Item = &(Arc<Rollout>, Progress)> {
        self.rollouts.values()
    }

    pub(crate) fn rollout(&self, pool: &str) -> Option<&(Arc<Rollout>, Progress)> {
        self.rollouts.get(pool)
    }

    pub(crate) fn progress_of(&self, entry: &Entry) -> Progress {
        let found = entry.rollout.as_ref().and_then(|rollout| self.rollouts.get(&rollout.name));
        found.map(|(_, progress)| *progress).unwrap_or_default()
    }

    /// In the order of their ranks.
    pub(crate) fn tagged(&self, pool: &str, tag: Tag) -> impl Iterator<Item = &Rank> + use<'_> {
        self.set(pool, tag).into_iter().flatten().map(Arc::as_ref)
    }

    pub(crate) fn count(&self, pool: &str, tag: Tag) -> usize {
        self.set(pool, tag).map_or(0, BTreeSet::len)
    }

    /// Whether a staged node of the pool needs an open window to go on.
    pub(crate) fn wants_window(&self, pool: &str) -> bool {
        self.tagged.get(pool).into_iter().flatten().any(|(tag, nodes)| {
            matches!(tag, Tag::WantsSlot(want) if want.needs_window()) && !nodes.is_empty()
        })
    }

    fn set(&self, pool: &str, tag: Tag) -> Option<&BTreeSet<Arc<Rank>>> {
        self.tagged.get(pool)?.get(&tag)
    }

    fn refresh(&mut self, name: &str) {
        self.file(name);
        self.note_progress();
    }

    /// Works out a node's pool and tags anew.
    fn file(&mut self, name: &str) {
        let Some(entry) = self.entries.get_mut(name) else { return };
        let mut selecting = Vec::new();
        (entry.rollout, entry.other_claim) = (None, None);
        if let Some(node) = entry.node.as_deref() {
            let selects = |pool: &String| self.pools.get(pool).is_some_and(|it| it.selects(node));
            selecting.extend(self.rollouts.keys().filter(|pool| selects(pool)).cloned());
            if let Some(first) = selecting.first() {
                let all = self.pools.iter().filter(|(_, pool)| pool.selects(node));
                entry.other_claim = other_claim(node, &Vec::from_iter(all.map(|(it, _)| &**it)));
                let rollout = self.rollouts.get(first).map(|(rollout, _)| rollout.clone());
                entry.rollout = rollout.filter(|_| entry.other_claim.is_none());
            }
        }
        let new = tags::filing(name, entry, selecting);
        let old = std::mem::replace(&mut entry.filing, new);
        if entry.is_ours() {
            self.wakeups.nodes.insert(name.to_owned());
        }
        // Messages about the pool quote those of its nodes, so any change may concern it.
        self.wakeups.pools.extend(old.pools.iter().chain(&entry.filing.pools).cloned());
        if old != entry.filing {
            self.wakeups.slots = true;
            for (pool, tag) in old.places() {
                if let Some(set) = self.tagged.get_mut(pool).and_then(|it| it.get_mut(&tag)) {
                    set.remove(&old.rank);
                }
            }
            for (pool, tag) in entry.filing.places() {
                let tags = self.tagged.entry(pool.to_owned()).or_default();
                tags.entry(tag).or_default().insert(entry.filing.rank.clone());
            }
        }
        if entry.node.is_none() && entry.object.is_none() && entry.grant.is_none() {
            self.entries.remove(name);
        }
    }

    /// Tells all of a pool's nodes when it halts, goes on, or has proved its target.
    fn note_progress(&mut self) {
        for name in self.wakeups.pools.clone() {
            let Some((rollout, old)) = self.rollouts.get(&name) else { continue };
            let record = &rollout.record;
            let target = record.target.as_ref();
            let new = Progress {
                is_halted: self.count(&name, Tag::Halts) > 0
                    || target.is_some_and(|target| record.find_bad(target).is_some()),
                is_proved: self.count(&name, Tag::PassedCanary) >= rollout.policy.canary_nodes()
                    || target.zip(record.last_good.as_ref()).is_some_and(|(a, b)| is_same(a, b)),
            };
            if new != *old {
                let members =
                    Vec::from_iter(self.tagged(&name, Tag::Selected).map(|it| it.name.clone()));
                self.wakeups.nodes.extend(members);
                self.wakeups.slots = true;
                self.rollouts.entry(name).and_modify(|(_, progress)| *progress = new);
            }
        }
    }
}
