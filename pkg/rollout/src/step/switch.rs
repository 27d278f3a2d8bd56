//! A node's steps from its reboot or live change on, and the ways in which they fail.

use std::time::Duration;

use machinist_api::node::{Action, AttemptState, Backoff, Cause, Failure, Step};

use super::gate::{self, Gate};
use super::{Look, Transition, Update};
use crate::marks::Mark;
use crate::member::{action, holds_slot};
use crate::words::{STAGING_FAILED, cause, later, stored, until};

const FIRST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(10 * 60);
/// Each further attempt drains the node again.
const LONGEST_PAUSE_AFTER_DRAIN: Duration = Duration::from_secs(6 * 3600);
/// A node that keeps rebooting without reaching its target is given up.
const MAX_REBOOTS: u32 = 3;

impl Update<'_> {
    /// The request is Reboot or ApplyLive.
    pub(super) fn await_switch(&mut self) {
        let timeout = self.rollout.policy.reboot_timeout();
        let (member, situation, slot) = (self.member(), self.draft.situation, self.draft.slot());
        let is_live = action(member.spec) == Some(Action::ApplyLive);
        let step = if is_live { Step::ApplyingLive } else { Step::Rebooting };
        let Some(attempt) = self.draft.attempt().filter(|it| it.state != AttemptState::Running)
        else {
            // Pods may have come to a node that somebody has uncordoned.
            let is_uncordoned = slot.cordons
                && !situation.node.spec.unschedulable
                && Mark::of(situation.node).is_some_and(|mark| mark.id == slot.id);
            let is_obsolete = !member.is_on_course() && !member.runs_target();
            if is_obsolete || is_uncordoned {
                return self.draft.cancel(timeout);
            }
            let waiting_for = match is_live {
                true => cause("Applying", "The agent is changing the running node"),
                false => cause("Rebooting", "The node has yet to boot the image"),
            };
            return self.await_answer(step, waiting_for);
        };
        if attempt.is_image_at_fault {
            self.fail(attempt.failure.clone().unwrap_or_default());
        } else if !member.runs_target() {
            self.back_off(attempt.failure.clone().unwrap_or_else(fell_back), true);
        } else if is_live || situation.node.is_ready_in(self.boot_id()) {
            self.begin_verifying();
        } else {
            // The request stays, and with it the node's own timer.
            self.await_gate(step, cause("Gate", gate::NOT_READY));
        }
    }

    pub(super) fn await_cancel(&mut self) {
        if !self.draft.is_answered() {
            let spec = &self.draft.next.spec;
            self.await_answer(spec.step, spec.waiting_for.clone().unwrap_or_default());
            return;
        }
        // A MachineOSNode that was made anew does not know where the node was going.
        if self.spec().target.is_none() {
            self.spec().target = self.rollout.record.target.clone();
        }
        if self.member().runs_target() {
            return self.begin_verifying();
        }
        self.end_trial();
        self.rest();
    }

    fn boot_id(&self) -> &str {
        self.draft.situation.object.status.as_ref().map_or("", |status| &status.boot_id)
    }

    /// A node that misses the deadline may still reboot, so it keeps its request, slot and cordon.
    fn await_answer(&mut self, step: Step, waiting_for: Cause) {
        if self.member().is_overdue() {
            return;
        }
        if !self.draft.is_past_deadline(self.rollout.policy.reboot_timeout()) {
            return self.show(step, waiting_for);
        }
        let overdue = cause("NodeNotReturned", "The agent has not answered within rebootTimeout");
        self.spec().round = self.rollout.record.round;
        self.draft.next.transition = Some(Transition::Failed(overdue.clone()));
        self.draft.show(Step::Failed, Some(overdue));
    }

    fn await_gate(&mut self, step: Step, waiting_for: Cause) {
        let timeout = self.rollout.policy.reboot_timeout();
        if self.member().is_overdue() {
            self.draft.set_deadline(timeout);
        }
        if self.draft.is_past_deadline(timeout) {
            let message = format!("{}, and rebootTimeout has passed", waiting_for.message);
            self.fail(cause("GateTimedOut", message));
        } else {
            self.show(step, waiting_for);
        }
    }

    pub(super) fn begin_verifying(&mut self) {
        let timeout = self.rollout.policy.reboot_timeout();
        let now = self.draft.situation.now;
        let left = self.spec().deadline.as_ref().map_or(timeout, |deadline| until(deadline.0, now));
        // A node that came back late must not have the image blamed for that.
        self.draft.set_deadline(left.max(timeout / 2));
        self.draft.request(Action::Verify);
        self.show(Step::Verifying, cause("Gate", gate::NO_HEALTH));
    }

    pub(super) fn verify(&mut self) {
        let (member, situation) = (self.member(), self.draft.situation);
        let attempt = self.draft.attempt();
        let failed = attempt.filter(|attempt| attempt.state == AttemptState::Failed);
        let failure = failed.map(|attempt| attempt.failure.clone().unwrap_or_default());
        match failure {
            Some(failure) if failed.is_some_and(|it| it.is_image_at_fault) => {
                return self.fail(failure);
            }
            _ if member.running().is_some() && !member.runs_target() => {
                return self.back_off(failure.unwrap_or_else(fell_back), true);
            }
            Some(failure) => return self.give_up(failure),
            None => {}
        }
        let health = attempt.and(member.status).and_then(|status| status.health.clone());
        let Some(health) = health else {
            return self.await_answer(Step::Verifying, cause("Gate", gate::NO_HEALTH));
        };
        if member.runs_refused_image() {
            return self.turn_back();
        }
        let mut gate = gate::of_host(&health, situation.node.is_ready_in(self.boot_id()));
        if gate == Gate::Passed {
            let Some(pods) = self.draft.pods(Look::List) else { return };
            gate = gate::of_pods(&pods.all, self.draft.next.spec.baseline.as_ref(), self.boot_id());
        }
        match gate {
            Gate::Failed(failure) => self.fail(failure),
            Gate::Pending(message) => self.await_gate(Step::Verifying, cause("Gate", message)),
            Gate::Passed => self.soak(),
        }
    }

    fn soak(&mut self) {
        let (member, policy) = (self.member(), &self.rollout.policy);
        let needs_soak = self.draft.slot().is_canary && member.is_on_course();
        let (is_held, is_returning) = (holds_slot(member.spec), member.spec.is_returning);
        if needs_soak && !policy.soak().is_zero() {
            if is_held {
                // Each relapse starts the soak again, so there has to be an end to them.
                self.draft.set_deadline(policy.soak().saturating_add(policy.reboot_timeout()));
                self.draft.release_slot();
            }
            let message = "The canary must stay healthy until canary.soak has passed";
            self.draft.show(Step::Soaking, Some(cause("Soak", message)));
            if !self.draft.has_lasted(policy.soak()) {
                return;
            }
        }
        self.draft.next.transition =
            Some(if is_returning { Transition::Returned } else { Transition::Updated });
        self.spec().backoff = None;
        self.rest();
        if !needs_soak {
            self.end_trial();
        }
    }

    /// The target has failed on this node.
    fn fail(&mut self, failure: Cause) {
        if self.spec().is_returning {
            return self.give_up(failure);
        }
        let cause = cause(&failure.reason, failure.message);
        self.draft.next.transition = Some(Transition::Failed(cause.clone()));
        self.spec().round = self.rollout.record.round;
        let spec = self.spec();
        spec.failure = Some(Failure { image: spec.target.clone().unwrap_or_default(), cause });
        spec.backoff = None;
        self.turn_back();
    }

    /// A node that is still drained goes back at once. Any other waits for its turn.
    fn turn_back(&mut self) {
        self.end_trial();
        let member = self.member();
        match member.destination() {
            Some((image, true)) if holds_slot(member.spec) => {
                self.set_target(image.clone(), true);
                self.begin_staging();
            }
            _ => self.rest(),
        }
    }

    /// The attempt has come to nothing, through no fault of the image.
    pub(super) fn back_off(&mut self, cause: Cause, was_disrupted: bool) {
        let spec = &self.draft.next.spec;
        let attempts = spec.backoff.as_ref().map_or(0, |it| it.attempts).min(999) + 1;
        let has_rebooted = spec.baseline.as_ref().is_some_and(|it| it.boot_id != self.boot_id());
        if was_disrupted && has_rebooted && attempts >= MAX_REBOOTS {
            return self.give_up(cause);
        }
        let longest =
            if self.draft.slot().cordons { LONGEST_PAUSE_AFTER_DRAIN } else { LONGEST_PAUSE };
        let pause = FIRST_PAUSE.saturating_mul(2u32.saturating_pow(attempts - 1)).min(longest);
        let until = Some(stored(later(self.draft.situation.now, pause)));
        self.draft.next.transition = Some(Transition::Retried(cause.clone()));
        let revision =
            self.spec().secrets.as_ref().map(|it| it.revision.clone()).unwrap_or_default();
        let secrets_revision =
            (cause.reason == STAGING_FAILED && !was_disrupted).then_some(revision);
        self.pause(Backoff { attempts, cause, until, secrets_revision });
    }

    fn give_up(&mut self, cause: Cause) {
        let attempts = self.spec().backoff.as_ref().map_or(0, |it| it.attempts).min(999) + 1;
        self.draft.next.transition = Some(Transition::Failed(cause.clone()));
        self.pause(Backoff { attempts, cause, until: None, secrets_revision: None });
    }

    fn pause(&mut self, mut backoff: Backoff) {
        backoff.cause = cause(&backoff.cause.reason, backoff.cause.message);
        (self.spec().backoff, self.spec().round) = (Some(backoff), self.rollout.record.round);
        self.rest();
    }
}

fn fell_back() -> Cause {
    cause("FellBack", "The node does not run the image that it was given")
}
