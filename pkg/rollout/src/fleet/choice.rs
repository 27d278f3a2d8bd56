//! Which nodes are disrupted next.

use std::collections::{BTreeMap, HashMap};

use k8s_openapi::jiff::Timestamp;
use machinist_runtime::Key;

use super::{CLUSTER, Entry, Fleet, Grant, Rank, Tag};
use crate::drain::Demand;
use crate::marks::Mark;
use crate::pool::{Progress, Rollout, Want};
use crate::words::short;

/// Keeps the ledger well under the 1 MiB that a ConfigMap may hold.
const MAX_GRANTS: usize = 2000;
/// How many nodes are surveyed ahead, once some have had to be passed over.
const MAX_LOOKAHEAD: usize = 32;

/// What a node's pods were found to demand.
pub(crate) struct Survey {
    pub(crate) demand: Demand,
    pub(crate) at: Timestamp,
}

/// What the choice depends on besides the fleet.
pub(crate) struct Surroundings<'a> {
    pub(crate) surveys: &'a HashMap<String, Survey>,
    /// A node is taken only on a survey from this time on, since pods move during a rollout.
    pub(crate) fresh_from: Timestamp,
    /// It may be passed over on a survey from this time on.
    pub(crate) valid_from: Timestamp,
    /// How many disruptions a budget allows now.
    pub(crate) allowed: &'a dyn Fn(&Key) -> i32,
    /// Whether a newer image is about to replace the pool's target.
    pub(crate) is_superseded: &'a dyn Fn(&Rollout) -> bool,
    pub(crate) now: Timestamp,
}

#[derive(Debug, Default)]
pub(crate) struct Choice {
    pub(crate) grants: Vec<(String, Grant)>,
    /// The nodes whose pods must be listed before more can be chosen.
    pub(crate) unsurveyed: Vec<String>,
    /// How many nodes were passed over because of their pods.
    pub(crate) passed_over: usize,
}

/// How a node's drain would go. The least is the best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    AtOnce,
    /// Some pods would have to wait until the others run elsewhere.
    Gradually,
    Blocked,
    /// A budget cannot bear it together with a node that already has a slot.
    Conflicts,
}

pub(crate) fn choose(fleet: &Fleet, surroundings: &Surroundings) -> Choice {
    let mut chooser = Chooser {
        fleet,
        surroundings,
        choice: Choice::default(),
        in_use: None,
        has_control_plane: fleet.count(CLUSTER, Tag::ControlPlaneHolding) > 0,
    };
    if fleet.count(CLUSTER, Tag::Unplaced) == 0 {
        for (rollout, progress) in fleet.rollouts() {
            chooser.serve(rollout, *progress);
        }
    }
    chooser.choice
}

struct Chooser<'a> {
    fleet: &'a Fleet,
    surroundings: &'a Surroundings<'a>,
    choice: Choice,
    /// How many pods each budget loses to the nodes that have slots.
    in_use: Option<BTreeMap<Key, i32>>,
    has_control_plane: bool,
}

/// What is left of a pool's limits.
struct Room {
    limit: usize,
    unavailable: usize,
    holding: usize,
    /// `None` once the target needs no more canaries.
    canaries: Option<usize>,
}

impl Room {
    fn admits(&self, want: Want) -> bool {
        let is_within_budget = match want.is_unavailable {
            // Going back cannot wait for the nodes that the same image has broken.
            true => want.is_repair || want.is_returning || self.unavailable <= self.limit,
            false => self.unavailable < self.limit,
        };
        let is_cleared = want.is_returning || want.is_canary || self.canaries != Some(0);
        is_within_budget && self.holding < self.limit && is_cleared
    }

    /// Returns whether the node is a canary.
    fn take(&mut self, want: Want) -> bool {
        self.holding += 1;
        self.unavailable += usize::from(!want.is_unavailable);
        let Some(canaries) = self.canaries.as_mut().filter(|_| !want.is_returning) else {
            return false;
        };
        *canaries = canaries.saturating_sub(usize::from(!want.is_canary));
        true
    }
}

impl<'a> Chooser<'a> {
    fn serve(&mut self, rollout: &Rollout, progress: Progress) {
        let (fleet, pool) = (self.fleet, &rollout.name);
        let count = |tag| fleet.count(pool, tag);
        let Ok(limit) = rollout.spec.max_unavailable(count(Tag::Selected)) else { return };
        let canaries = count(Tag::OnTrial) + count(Tag::PassedCanary);
        let mut room = Room {
            limit,
            unavailable: count(Tag::Unavailable),
            holding: count(Tag::Holding),
            canaries: (!progress.is_proved)
                .then(|| rollout.policy.canary_nodes().saturating_sub(canaries)),
        };
        for tag in fleet.tagged.get(pool).into_iter().flat_map(|tags| tags.keys().rev()) {
            if let Tag::WantsSlot(want) = *tag
                && count(*tag) > 0
                && room.admits(want)
                && rollout.obstacle(progress, want).is_none()
                && (want.is_returning || !(self.surroundings.is_superseded)(rollout))
            {
                self.serve_kind(pool, want, &mut room);
            }
        }
    }

    fn serve_kind(&mut self, pool: &str, want: Want, room: &mut Room) {
        let fleet = self.fleet;
        let is_alone = fleet.count(CLUSTER, Tag::Exists) == 1;
        let mut second_best: Option<(Fit, &Rank, &Entry)> = None;
        let mut lookahead = 0;
        for rank in fleet.tagged(pool, Tag::WantsSlot(want)) {
            let is_full = fleet.ledger.len() + self.choice.grants.len() >= MAX_GRANTS;
            if !room.admits(want) || is_full {
                return;
            }
            let Some(entry) = fleet.entry(&rank.name).filter(|it| self.keeps_quorum(it, want))
            else {
                continue;
            };
            let fit = if want.is_live || is_alone { Some(Fit::AtOnce) } else { self.fit(rank) };
            match fit {
                Some(Fit::AtOnce)
                    if self.choice.unsurveyed.is_empty() && self.is_fresh(rank, want) =>
                {
                    self.grant(rank, entry, want, room);
                }
                Some(Fit::AtOnce) | None => {
                    // It counts as taken, so that just enough nodes are surveyed.
                    self.choice.unsurveyed.push(rank.name.clone());
                    if fit.is_some() {
                        self.reserve(rank, want);
                    }
                    match lookahead {
                        0 => drop(room.take(want)),
                        _ => lookahead -= 1,
                    }
                }
                Some(fit) => {
                    self.choice.passed_over += 1;
                    if self.choice.unsurveyed.is_empty() {
                        lookahead = MAX_LOOKAHEAD.min(lookahead + 1);
                    }
                    // A drain that has timed out is tried again only once it could succeed.
                    let worst = if rank.has_given_way { Fit::Gradually } else { Fit::Blocked };
                    if fit <= worst && second_best.is_none_or(|(best, ..)| fit < best) {
                        second_best = Some((fit, rank, entry));
                    }
                }
            }
        }
        // A blocked node would keep its slot from the nodes that are still pulling.
        let is_returning = want.is_returning;
        let coming =
            fleet.count(pool, Tag::Pulling) + fleet.count(pool, Tag::WantsTurn { is_returning });
        if let Some((fit, rank, entry)) = second_best
            && (fit < Fit::Blocked || coming == 0 || want.is_repair)
            && self.choice.unsurveyed.is_empty()
            && self.choice.grants.is_empty()
            && room.admits(want)
        {
            match self.is_fresh(rank, want) {
                true => self.grant(rank, entry, want, room),
                false => self.choice.unsurveyed.push(rank.name.clone()),
            }
        }
    }

    /// Control-plane nodes go one at a time, whichever pools they are in.
    fn keeps_quorum(&self, entry: &Entry, want: Want) -> bool {
        let Some(node) = entry.node.as_deref().filter(|node| node.is_control_plane()) else {
            return true;
        };
        let unavailable = self.fleet.count(CLUSTER, Tag::ControlPlaneUnavailable);
        let are_others_up = unavailable <= usize::from(want.is_unavailable);
        !self.has_control_plane && (are_others_up || (want.is_repair && !node.is_ready()))
    }

    fn is_fresh(&self, rank: &Rank, want: Want) -> bool {
        let Surroundings { surveys, fresh_from, .. } = self.surroundings;
        want.is_live
            || self.fleet.count(CLUSTER, Tag::Exists) == 1
            || surveys.get(&rank.name).is_some_and(|survey| survey.at >= *fresh_from)
    }

    /// `None` if the node has to be surveyed first.
    fn fit(&mut self, rank: &Rank) -> Option<Fit> {
        let Surroundings { surveys, valid_from, allowed, .. } = self.surroundings;
        let demand = &surveys.get(&rank.name).filter(|survey| survey.at >= *valid_from)?.demand;
        let mut worst = if demand.has_refused_pod { Fit::Blocked } else { Fit::AtOnce };
        for (budget, pods) in &demand.pods {
            let (others, allowed) =
                (self.in_use().get(budget).copied().unwrap_or(0), allowed(budget));
            worst = worst.max(match allowed {
                _ if others + pods <= allowed => Fit::AtOnce,
                _ if others > 0 => Fit::Conflicts,
                1.. => Fit::Gradually,
                _ => Fit::Blocked,
            });
        }
        Some(worst)
    }

    fn in_use(&mut self) -> &mut BTreeMap<Key, i32> {
        self.in_use.get_or_insert_with(|| {
            let mut in_use = BTreeMap::new();
            let granted = self.choice.grants.iter().filter(|(_, it)| !it.is_live).map(|(it, _)| it);
            for name in self.fleet.tagged(CLUSTER, Tag::Drains).map(|it| &it.name).chain(granted) {
                match self.surroundings.surveys.get(name) {
                    Some(survey) => add(&mut in_use, &survey.demand),
                    None => self.choice.unsurveyed.push(name.clone()),
                }
            }
            in_use
        })
    }

    fn grant(&mut self, rank: &Rank, entry: &Entry, want: Want, room: &mut Room) {
        let (Some(node), Some(object)) = (&entry.node, &entry.object) else { return };
        let earlier = [
            object.spec.slot.map(|slot| slot.id),
            Mark::of(node).map(|mark| mark.id),
            entry.grant.as_ref().map(|grant| grant.id),
        ];
        let after = earlier.into_iter().flatten().max().unwrap_or(0).saturating_add(1);
        let grant = Grant {
            id: after.max(self.surroundings.now.as_millisecond()),
            image: object.spec.target.as_ref().map_or("", short).to_owned(),
            is_live: want.is_live,
            is_canary: room.take(want),
            is_alone: self.fleet.count(CLUSTER, Tag::Exists) == 1,
        };
        self.has_control_plane |= node.is_control_plane();
        self.reserve(rank, want);
        self.choice.grants.push((rank.name.clone(), grant));
    }

    /// Counts a node's pods against their budgets.
    fn reserve(&mut self, rank: &Rank, want: Want) {
        let survey = self.surroundings.surveys.get(&rank.name).filter(|_| !want.is_live);
        if let Some((in_use, survey)) = self.in_use.as_mut().zip(survey) {
            add(in_use, &survey.demand);
        }
    }
}

fn add(in_use: &mut BTreeMap<Key, i32>, demand: &Demand) {
    for (budget, pods) in &demand.pods {
        *in_use.entry(budget.clone()).or_default() += pods;
    }
}
