//! The sets that a node belongs to.

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use machinist_api::node::{Action, SECRET_NOT_DELIVERED, Step};

use super::{CLUSTER, Entry};
use crate::marks::Mark;
use crate::member::{Member, action, holds_slot, is_same};
use crate::objects::Node;
use crate::pool::Want;
use crate::secrets::node_problem;
use crate::words::{AGENT_MISSING, DRAIN_BLOCKED, STAGING_TURN, short};

/// A node counts as degraded from this many failed attempts in a row.
const DEGRADING_ATTEMPTS: u32 = 3;

/// The order in which nodes are updated.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    /// Its last drain timed out.
    pub(crate) has_given_way: bool,
    lacks_zone: bool,
    zone: String,
    created: Option<Timestamp>,
    pub(crate) name: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Tag {
    // Filed under the pool. A selected node is in at most one of the next four.
    Selected,
    LeftAlone,
    Degraded,
    Updated,
    Updating,
    /// Its agent has yet to report for the first time.
    Unreported,
    /// Updated and available.
    Ready,
    /// It counts against `maxUnavailable`.
    Unavailable,
    Holding,
    WantsTurn {
        is_returning: bool,
    },
    Pulling,
    WantsSlot(Want),
    Returning,
    DrainBlocked,
    /// Its agent reports a problem with a Secret.
    LacksSecret,
    /// Its agent has yet to act on a change of the Secrets.
    AwaitsSecret,
    /// A canary of the pool's target that has not passed yet.
    OnTrial,
    PassedCanary,
    /// The pool's target has failed on it.
    Halts,
    /// The pool has yet to mark its failed image bad.
    Unrecorded,

    // Filed under the cluster.
    Exists,
    /// It holds a slot in which it is drained.
    Drains,
    ControlPlaneHolding,
    ControlPlaneUnavailable,
    /// Its grant can leave the ledger.
    Finished,
    /// It has a grant, but the caches lack its Node or its MachineOSNode.
    Vanished,
    /// It has a grant that its cached Node cannot place in any pool, so no budget is known.
    Unplaced,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Filing {
    pub(super) rank: Arc<Rank>,
    /// The pools with a rollout that select the node.
    pub(super) pools: Vec<String>,
    tags: Vec<Tag>,
}

impl Filing {
    pub(super) fn places(&self) -> impl Iterator<Item = (&str, Tag)> {
        let (of_pool, of_cluster) =
            (|it: &&Tag| **it < Tag::Exists, |it: &&Tag| **it >= Tag::Exists);
        let in_pools = self.pools.iter().flat_map(move |pool| {
            self.tags.iter().filter(of_pool).map(move |tag| (pool.as_str(), *tag))
        });
        in_pools.chain(self.tags.iter().filter(of_cluster).map(|tag| (CLUSTER, *tag)))
    }
}

/// Also ends a turn to pull that the node has used, or no longer needs.
pub(super) fn filing(name: &str, entry: &mut Entry, pools: Vec<String>) -> Filing {
    entry.has_turn &= entry.member().is_some_and(|member| turn_wanted(member).is_some());
    let (node, spec) = (entry.node.as_deref(), entry.object.as_ref().map(|object| &object.spec));
    let slot = spec.and_then(|spec| spec.slot).unwrap_or_default();
    let mark = node.and_then(Mark::of).unwrap_or_default();
    let grant = entry.grant.as_ref();
    let unused_grant = grant.filter(|grant| grant.id > slot.id);
    let is_holding =
        slot.is_held || mark.is_held || grant.is_some_and(|it| it.id > slot.id.min(mark.id));
    let is_unavailable = is_holding || !node.is_some_and(Node::is_available);
    let is_control_plane = node.is_some_and(Node::is_control_plane);
    let member = entry.member();
    // The next leader must not miss a soak or a failure, however stale its caches are.
    let is_watched = member.is_some_and(|it| {
        action(it.spec) == Some(Action::Verify) || it.unrecorded_failure().is_some()
    });

    let mut tags = Vec::new();
    let mut tag = |tag, applies: bool| tags.extend(applies.then_some(tag));
    tag(Tag::Exists, node.is_some());
    tag(Tag::Drains, unused_grant.map_or(slot.cordons, |grant| !grant.is_live));
    tag(Tag::ControlPlaneHolding, is_control_plane && is_holding);
    tag(Tag::ControlPlaneUnavailable, is_control_plane && is_unavailable);
    tag(Tag::Finished, grant.is_some() && !is_holding && !is_watched);
    tag(Tag::Vanished, grant.is_some() && (spec.is_none() || node.is_none()));
    tag(Tag::Unplaced, pools.is_empty() && grant.is_some_and(|grant| grant.id > mark.id));
    tag(Tag::Selected, true);
    tag(Tag::Unavailable, is_unavailable);
    tag(Tag::Holding, is_holding);
    match member.filter(|it| action(it.spec) != Some(Action::Release)) {
        Some(member) => of_member(member, entry, is_holding, &mut tag),
        None if entry.other_claim.is_some() => tag(Tag::LeftAlone, true),
        None => tag(Tag::Unreported, true),
    }
    let backoff = spec.and_then(|spec| spec.backoff.as_ref());
    let zone = node.and_then(Node::zone);
    let rank = Rank {
        has_given_way: backoff.is_some_and(|backoff| backoff.cause.reason == DRAIN_BLOCKED),
        lacks_zone: zone.is_none(),
        zone: zone.cloned().unwrap_or_default(),
        created: node.and_then(|node| node.creation_timestamp()).map(|time| time.0),
        name: name.to_owned(),
    };
    Filing { rank: Arc::new(rank), pools, tags }
}

/// `Some` of whether it is returning, if only a turn keeps the node from pulling.
fn turn_wanted(member: Member) -> Option<bool> {
    let (image, is_returning) = member.destination()?;
    let spec = member.spec;
    let is_pausing = spec.backoff.is_some()
        && member.is_on_course()
        && spec.waiting_for.as_ref().is_none_or(|it| it.reason != STAGING_TURN);
    let is_free = spec.request.is_none() && member.impediment().is_none() && !is_pausing;
    (is_free && member.running().is_some() && !member.runs(image)).then_some(is_returning)
}

fn of_member(member: Member, entry: &Entry, is_holding: bool, tag: &mut dyn FnMut(Tag, bool)) {
    let (spec, pool_target) = (member.spec, member.rollout.record.target.as_ref());
    let waits_for = |reason| spec.waiting_for.as_ref().is_some_and(|it| it.reason == reason);
    let is_pool_target = |image| pool_target.is_some_and(|target| is_same(target, image));
    let has_pool_target = spec.target.as_ref().is_some_and(is_pool_target) && !spec.is_returning;
    let backoff = spec.backoff.as_ref().filter(|_| !member.is_forgiven());
    let has_given_way = backoff.is_some_and(|backoff| backoff.cause.reason == DRAIN_BLOCKED);
    let is_stuck = (member.is_overdue() || member.has_given_up()) && !member.is_forgiven();

    let is_degraded = is_stuck
        || member.failure().is_some()
        || (member.runs_refused_image() && member.destination().is_none())
        || has_given_way
        || backoff.is_some_and(|backoff| backoff.attempts >= DEGRADING_ATTEMPTS);
    let is_settled = spec.request.is_none() && spec.backoff.is_none() && spec.failure.is_none();
    let is_there = has_pool_target && member.runs_target() && is_settled && !is_degraded;
    let is_updated = is_there && !is_holding;
    let is_unsupported = member.status.is_some_and(|status| status.unsupported.is_some());
    let is_left_alone =
        !is_updated && !is_degraded && !is_holding && (is_unsupported || waits_for(AGENT_MISSING));
    let is_verifying = action(spec) == Some(Action::Verify);
    tag(Tag::LeftAlone, is_left_alone);
    tag(Tag::Degraded, is_degraded);
    tag(Tag::Updated, is_updated);
    tag(Tag::Updating, !is_degraded && !is_left_alone && (is_holding || is_verifying));
    tag(Tag::Unreported, member.running().is_none() && !is_left_alone);
    tag(Tag::Ready, is_updated && member.node.is_available());
    tag(Tag::DrainBlocked, has_given_way || waits_for(DRAIN_BLOCKED));
    let is_due_back = member.destination().is_some_and(|(_, is_returning)| is_returning);
    tag(Tag::Returning, !is_stuck && (is_due_back || spec.is_returning));
    if let Some(problem) = entry.object.as_deref().and_then(node_problem) {
        let is_behind = problem.reason == SECRET_NOT_DELIVERED;
        tag(if is_behind { Tag::AwaitsSecret } else { Tag::LacksSecret }, true);
    }
    tag(Tag::Unrecorded, member.unrecorded_failure().is_some());
    let has_failed = member.failure().is_some_and(|failure| is_pool_target(&failure.image));
    tag(Tag::Halts, has_failed || (is_stuck && has_pool_target));

    let slot = spec.slot.unwrap_or_default();
    let is_canary = match entry.grant.as_ref().filter(|grant| grant.id > slot.id) {
        Some(grant) => grant.is_canary && pool_target.is_some_and(|it| short(it) == grant.image),
        None => slot.is_canary && has_pool_target,
    };
    tag(if is_there { Tag::PassedCanary } else { Tag::OnTrial }, is_canary);

    if let Some(is_returning) = turn_wanted(member) {
        tag(if entry.has_turn { Tag::Pulling } else { Tag::WantsTurn { is_returning } }, true);
    }
    if action(spec) == Some(Action::Prepare) && spec.step != Step::Draining {
        let may_go =
            member.is_on_course() && !member.runs_target() && member.impediment().is_none();
        match member.want() {
            Some(want) => tag(Tag::WantsSlot(want), may_go && !is_holding && !holds_slot(spec)),
            None => tag(Tag::Pulling, member.node.is_ready() && !waits_for(AGENT_MISSING)),
        }
    }
}
