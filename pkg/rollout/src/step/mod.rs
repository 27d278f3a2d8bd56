//! The next step of one node, as a pure function of its objects.
//!
//! The stored request says which phase a node is in. `prepare.rs` has the phases up to the drain,
//! `switch.rs` those from the reboot on, and `gate.rs` the checks after it.

mod gate;
mod prepare;
mod switch;
#[cfg(test)]
mod tests;

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use machinist_api::node::{
    Action, Attempt, AttemptState, Cause, MachineOSNode, MachineOSNodeSpec, Request, Slot, Step,
};
use machinist_api::period::Period;

use crate::fleet::Grant;
use crate::marks::Mark;
use crate::member::{Member, action, attempt, holds_slot};
use crate::objects::{Node, Pod};
use crate::pool::{Progress, Rollout};
use crate::words::{cause, later, stored, until};

/// How long a node that leaves waits for its agent, unless it is rebooting.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(60);
/// After an outage, nodes get this long to report before a deadline counts against them.
const LONGEST_GRACE: Duration = Duration::from_secs(120);

/// All that a node's next step depends on.
#[derive(Clone, Copy)]
pub(crate) struct Situation<'a> {
    pub(crate) node: &'a Node,
    pub(crate) object: &'a MachineOSNode,
    /// `None` if the node is no longer ours to update.
    pub(crate) rollout: Option<&'a Rollout>,
    pub(crate) progress: Progress,
    pub(crate) grant: Option<&'a Grant>,
    /// Whether it may begin to pull.
    pub(crate) has_turn: bool,
    /// Present once the [`Look`] that was asked for has been taken.
    pub(crate) pods: Option<&'a Pods>,
    pub(crate) now: Timestamp,
    /// Since when the controller has been in touch with the API server.
    pub(crate) watching_since: Timestamp,
}

/// What to do with a node's pods before its next step can be decided.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Look {
    List,
    Evict,
}

#[derive(Default)]
pub(crate) struct Pods {
    pub(crate) all: Vec<Pod>,
    /// After [`Look::Evict`]: why the node is not drained yet.
    pub(crate) remaining: Option<Cause>,
}

/// What a step is worth an event for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Transition {
    Started,
    Blocked(Cause),
    Updated,
    Returned,
    Retried(Cause),
    Failed(Cause),
}

pub(crate) struct Next {
    pub(crate) spec: MachineOSNodeSpec,
    /// If this is present, the rest is void.
    pub(crate) look: Option<Look>,
    pub(crate) wake_at: Option<Timestamp>,
    pub(crate) transition: Option<Transition>,
    /// Whether the MachineOSNode, and all marks on the Node, should go.
    pub(crate) has_left: bool,
}

pub(crate) fn next(situation: Situation) -> Next {
    let Situation { node, object, .. } = situation;
    let spec = object.spec.clone();
    let next = Next { spec, look: None, wake_at: None, transition: None, has_left: false };
    let mut draft = Draft { situation, next };
    let mark = Mark::of(node).unwrap_or_default();
    let rollout = situation.rollout.filter(|rollout| rollout.name == object.spec.pool);
    match rollout {
        _ if object.is_restored() || mark.is_ahead_of(draft.slot()) => draft.start_over(mark),
        Some(rollout) if action(&object.spec) != Some(Action::Release) => {
            let mut update = Update { draft, rollout };
            update.advance();
            draft = update.draft;
        }
        _ => draft.leave(),
    }
    // Declining a grant is a write too, so a deposed leader's late acceptance of it must fail.
    if let Some(grant) = situation.grant.filter(|grant| grant.id > draft.slot().id) {
        draft.next.spec.slot.get_or_insert_default().id = grant.id;
    }
    if draft.next.spec != object.spec {
        draft.next.spec.written_for = object.uid();
    }
    draft.next
}

/// A decision in the making.
struct Draft<'a> {
    situation: Situation<'a>,
    next: Next,
}

impl<'a> Draft<'a> {
    fn slot(&self) -> Slot {
        self.next.spec.slot.unwrap_or_default()
    }

    fn attempt(&self) -> Option<&'a Attempt> {
        attempt(&self.next.spec, self.situation.object.status.as_ref())
    }

    fn is_answered(&self) -> bool {
        self.attempt().is_some_and(|attempt| attempt.state != AttemptState::Running)
    }

    fn show(&mut self, step: Step, waiting_for: Option<Cause>) {
        let spec = &mut self.next.spec;
        if spec.step != step || spec.since.is_none() {
            spec.since = Some(stored(self.situation.now));
        }
        (spec.step, spec.waiting_for) = (step, waiting_for);
    }

    fn request(&mut self, action: Action) -> &mut Request {
        let (now, generation) = (self.situation.now, self.situation.object.metadata.generation);
        let id = format!("{}-{}", now.as_millisecond(), generation.unwrap_or_default());
        let spec = &mut self.next.spec;
        let is_rollback = spec.is_returning;
        spec.since = Some(stored(now));
        spec.request.insert(Request {
            id,
            action,
            live: Vec::new(),
            roll_back_after: None,
            is_rollback,
        })
    }

    fn set_deadline(&mut self, wait: Duration) {
        self.next.spec.deadline = Some(stored(later(self.situation.now, wait)));
    }

    /// Whether `time` has come. If not, the node is woken then.
    fn has_come(&mut self, time: Timestamp) -> bool {
        if time > self.situation.now {
            self.next.wake_at = Some(self.next.wake_at.map_or(time, |other| other.min(time)));
        }
        time <= self.situation.now
    }

    fn since(&self) -> Timestamp {
        self.next.spec.since.as_ref().map_or(self.situation.now, |since| since.0)
    }

    fn has_lasted(&mut self, duration: Duration) -> bool {
        self.has_come(later(self.since(), duration))
    }

    fn is_past_deadline(&mut self, timeout: Duration) -> bool {
        let grace = later(self.situation.watching_since, timeout.min(LONGEST_GRACE));
        self.has_come(self.next.spec.deadline.as_ref().map_or(grace, |it| it.0.max(grace)))
    }

    /// The node's pods, or `None` after asking for them. Pods are not watched, so this also has the
    /// node woken again: soon at first, and less often as the step goes on.
    fn pods(&mut self, look: Look) -> Option<&'a Pods> {
        let (shortest, longest) = (Duration::from_millis(200), Duration::from_secs(5));
        let pause = (until(self.situation.now, self.since()) / 8).clamp(shortest, longest);
        self.has_come(later(self.situation.now, pause));
        self.next.look = self.situation.pods.is_none().then_some(look);
        self.situation.pods
    }

    fn release_slot(&mut self) {
        if let Some(slot) = &mut self.next.spec.slot {
            *slot = Slot { id: slot.id, is_canary: slot.is_canary, ..Slot::default() };
        }
    }

    /// Ends whatever the node was doing. Only for a request that can no longer disrupt it.
    fn withdraw(&mut self) {
        self.release_slot();
        let spec = &mut self.next.spec;
        (spec.request, spec.deadline, spec.baseline) = (None, None, None);
    }

    /// Keeps the slot and the cordon until the agent has confirmed that it will not reboot.
    fn cancel(&mut self, timeout: Duration) {
        let was_overdue = self.next.spec.step == Step::Failed && self.next.spec.request.is_some();
        self.request(Action::Cancel);
        if was_overdue {
            return;
        }
        self.set_deadline(timeout);
        let step = if self.slot().cordons { Step::Rebooting } else { Step::ApplyingLive };
        let message = "The request is withdrawn, and the agent has yet to confirm that";
        self.show(step, Some(cause("Cancelling", message)));
    }

    /// Drops a spec that is older than what the Node says, or that comes from a backup.
    fn start_over(&mut self, mark: Mark) {
        self.withdraw();
        let id = mark.id.max(self.slot().id);
        let (is_held, cordons) = (mark.is_held, mark.is_our_cordon);
        // The same ID must not be held again once the Node has seen it released.
        self.next.spec.slot = Some(Slot { id, is_held, cordons, ..Slot::default() });
        self.next.spec.written_for = self.situation.object.uid();
        if is_held {
            let rollout = self.situation.rollout;
            self.cancel(rollout.map_or(RELEASE_TIMEOUT, |it| it.policy.reboot_timeout()));
        } else {
            self.show(Step::Idle, None);
        }
    }

    /// The label keeps the agent running, so the agent is told before the label goes.
    fn leave(&mut self) {
        let spec = &self.next.spec;
        if action(spec) == Some(Action::Release) {
            self.next.has_left = self.is_answered() || self.is_past_deadline(RELEASE_TIMEOUT);
            return;
        }
        let may_reboot = holds_slot(spec) && action(spec).is_some_and(|it| it != Action::Prepare);
        if !may_reboot && self.situation.object.status.is_none() {
            self.next.has_left = true;
            return;
        }
        // A timer that no agent stops reboots the node once more, and that must find it drained.
        let timer = spec.request.as_ref().and_then(|it| it.roll_back_after).unwrap_or_default().0;
        let left = spec.deadline.as_ref().map(|it| until(later(it.0, timer), self.situation.now));
        if !may_reboot {
            self.withdraw();
        }
        self.set_deadline(left.filter(|_| may_reboot).unwrap_or_default().max(RELEASE_TIMEOUT));
        self.request(Action::Release);
        let message = "The node is leaving the rollout, and its agent has yet to confirm that";
        self.show(Step::Idle, Some(cause("Leaving", message)));
    }
}

/// The decision about a node that stays in its pool's rollout.
struct Update<'a> {
    draft: Draft<'a>,
    rollout: &'a Rollout,
}

impl Update<'_> {
    fn member(&self) -> Member<'_> {
        let Situation { node, object, .. } = self.draft.situation;
        let status = object.status.as_ref();
        Member { node, spec: &self.draft.next.spec, status, rollout: self.rollout }
    }

    fn spec(&mut self) -> &mut MachineOSNodeSpec {
        &mut self.draft.next.spec
    }

    fn advance(&mut self) {
        self.forget_failures();
        let spec = &self.draft.next.spec;
        match action(spec) {
            Some(Action::Reboot | Action::ApplyLive) => self.await_switch(),
            Some(Action::Cancel | Action::Release) => self.await_cancel(),
            Some(Action::Verify) => self.verify(),
            Some(Action::Prepare) if spec.step == Step::Draining => self.drain(),
            Some(Action::Prepare) => self.await_staging(),
            None => self.rest(),
        }
    }

    /// Lets another node be the canary in this one's place.
    fn end_trial(&mut self) {
        self.spec().slot.iter_mut().for_each(|slot| slot.is_canary = false);
    }

    /// Shows a step of an update under way.
    fn show(&mut self, step: Step, waiting_for: Cause) {
        let step = if self.spec().is_returning { Step::RollingBack } else { step };
        self.draft.show(step, Some(waiting_for));
    }

    /// Has the agent reboot or apply, and starts the clock.
    fn begin_switch(&mut self, action: Action) {
        let policy = &self.rollout.policy;
        let request = self.draft.request(action);
        match action {
            Action::Reboot => request.roll_back_after = Some(Period(policy.reboot_timeout())),
            _ => {
                request.live.clone_from(&policy.live);
                let check_in = (policy.reboot_timeout() / 4).max(Duration::from_mins(1));
                request.roll_back_after = Some(Period(check_in));
            }
        }
        self.draft.set_deadline(policy.reboot_timeout());
        self.await_switch();
    }
}
