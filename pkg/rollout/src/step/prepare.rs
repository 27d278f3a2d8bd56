//! A node's steps up to the moment at which it is disrupted.

use std::time::Duration;

use machinist_api::node::{Action, AttemptState, Cause, Slot, Step, Target};

use super::{Look, Transition, Update, gate};
use crate::marks::is_cordoned_for;
use crate::member::{action, holds_slot, is_same, target_of};
use crate::pool::Want;
use crate::words::{
    AGENT_MISSING, DRAIN_BLOCKED, EVICTING, SLOT, STAGING_TURN, WAITING_FOR_AGENT, cause, short,
};

/// An agent that has said nothing for this long is reported, and holds up no other node.
const LONGEST_SILENCE: Duration = Duration::from_secs(5 * 60);
/// Twice the time after which an agent gives a pull up by default.
const LONGEST_PULL: Duration = Duration::from_secs(2 * 3600);

impl Update<'_> {
    /// Drops the failures that a user has asked to try again, or that a new image has left behind.
    pub(super) fn forget_failures(&mut self) {
        let (member, target) = (self.member(), self.rollout.record.target.as_ref());
        let failed = member.spec.failure.as_ref().map(|failure| &failure.image);
        let is_on_failed = failed.is_some_and(|image| member.runs(image));
        let is_target_failed = failed.zip(target).is_some_and(|(a, b)| is_same(a, b));
        if !member.is_forgiven() {
            if !is_on_failed && !is_target_failed && member.unrecorded_failure().is_none() {
                self.spec().failure = None;
            }
            return;
        }
        let is_at_rest = matches!(action(member.spec), None | Some(Action::Prepare));
        let is_unverified = is_on_failed && is_target_failed
            || member.has_given_up() && member.runs_target() && member.is_on_course();
        if member.is_overdue() {
            self.draft.withdraw();
            self.end_trial();
        }
        (self.spec().failure, self.spec().backoff) = (None, None);
        if is_unverified && is_at_rest {
            (self.spec().target, self.spec().is_returning) = (target.cloned(), false);
            self.begin_verifying();
        }
    }

    /// No request is outstanding.
    pub(super) fn rest(&mut self) {
        self.draft.withdraw();
        let member = self.member();
        if member.running().is_none() {
            let waiting_for = match member.status.and_then(|it| it.unsupported.as_ref()) {
                Some(unsupported) => cause("Unsupported", &unsupported.message),
                None => self.silence(self.longest_silence(), "The agent has not reported"),
            };
            return self.draft.show(Step::Idle, Some(waiting_for));
        }
        match member.destination().map(|(image, is_returning)| (image.clone(), is_returning)) {
            Some((image, is_returning)) => self.set_target(image, is_returning),
            None if member.runs_target() && member.spec.backoff.is_some() => {}
            None if member.runs_target() => self.spec().is_returning = false,
            None => {
                let spec = self.spec();
                (spec.target, spec.backoff, spec.is_returning) = (None, None, false);
            }
        }
        let member = self.member();
        let backoff = member.spec.backoff.clone();
        if member.has_given_up() {
            self.draft.show(Step::Failed, backoff.map(|backoff| backoff.cause));
        } else if member.spec.target.is_some() && !member.runs_target() {
            self.await_turn();
        } else if backoff.is_some() && member.runs_target() && !member.runs_refused_image() {
            // The attempt seemed to fail, but the node is there, and has not passed the gate.
            self.begin_verifying();
        } else if let Some(failure) = member.failure() {
            self.draft.show(Step::Failed, Some(failure.cause.clone()));
        } else if member.runs_refused_image() {
            let message = "The node runs a bad image, and no earlier one is known";
            self.draft.show(Step::Failed, Some(cause("NoWayBack", message)));
        } else {
            let unsupported = member.impediment().filter(|it| it.reason == "Unsupported");
            self.draft.show(Step::Idle, unsupported);
        }
    }

    pub(super) fn set_target(&mut self, image: Target, is_returning: bool) {
        let member = self.member();
        let old = member.spec.target.as_ref();
        if !old.is_some_and(|old| is_same(old, &image)) || member.spec.is_returning != is_returning
        {
            let is_on_trial = self.draft.slot().is_canary
                && matches!(member.spec.step, Step::Verifying | Step::Soaking);
            let is_proved = !is_on_trial && !member.runs_refused_image();
            let left = match old {
                Some(old) => member.runs(old).then(|| old.clone()),
                None => member.running().map(target_of),
            };
            let left = left.filter(|_| is_proved && !member.runs(&image));
            let live = member.status.filter(|status| status.applied.is_some());
            let booted = live.and_then(|status| Some(status.booted.as_ref()?.digest.clone()));
            let spec = self.spec();
            if left.is_some() {
                (spec.previous, spec.previous_booted) = (left, booted);
            }
            spec.backoff = None;
            self.end_trial();
        }
        (self.spec().target, self.spec().is_returning) = (Some(image), is_returning);
    }

    fn await_turn(&mut self) {
        let (situation, backoff) = (self.draft.situation, self.spec().backoff.clone());
        // New logins may be what the pull lacked.
        let logins = situation.object.spec.secrets.as_ref().filter(|it| it.pull_secret.is_some());
        let backoff = backoff.filter(|it| {
            it.secrets_revision.as_ref().zip(logins).is_none_or(|(old, new)| *old == new.revision)
        });
        let pause = backoff.as_ref().and_then(|it| Some((it.until.as_ref()?.0, it.cause.clone())));
        let pause = pause.filter(|(until, _)| !self.draft.has_come(*until)).map(|(_, cause)| cause);
        let member = self.member();
        let hold = self.rollout.hold(situation.progress, member.spec.is_returning);
        let impediment = member.impediment();
        if impediment.is_some() {
            self.end_trial();
        }
        match pause.or(impediment).or(hold) {
            None if situation.has_turn => self.begin_staging(),
            None => self.show(Step::Idle, cause(STAGING_TURN, "Other nodes are pulling")),
            Some(waiting_for) => self.show(Step::Idle, waiting_for),
        }
    }

    pub(super) fn begin_staging(&mut self) {
        self.draft.request(Action::Prepare).live.clone_from(&self.rollout.policy.live);
        self.spec().deadline = None;
        self.show(Step::Staging, pulling());
    }

    fn longest_silence(&self) -> Duration {
        LONGEST_SILENCE.min(self.rollout.policy.reboot_timeout())
    }

    fn silence(&mut self, limit: Duration, message: &str) -> Cause {
        match self.draft.has_lasted(limit) {
            true => cause(AGENT_MISSING, format!("{message}. Check that its pod runs on the node")),
            false => cause(WAITING_FOR_AGENT, message),
        }
    }

    /// The request is Prepare. A node that returns from a failed gate still holds its slot.
    pub(super) fn await_staging(&mut self) {
        let member = self.member();
        let is_held = holds_slot(member.spec);
        if member.runs_target() && (is_held || self.draft.slot().is_canary) {
            return self.begin_verifying();
        }
        let has_old_rules =
            member.spec.request.as_ref().is_some_and(|it| it.live != self.rollout.policy.live);
        if member.runs_target() || !member.is_on_course() || (has_old_rules && !is_held) {
            return self.rest();
        }
        let limit = match (member.want(), self.draft.attempt()) {
            (Some(want), _) => return self.await_slot(want),
            (_, Some(attempt)) if attempt.state == AttemptState::Failed => {
                return self.back_off(attempt.failure.clone().unwrap_or_default(), false);
            }
            (_, Some(_)) => LONGEST_PULL,
            // By then the node's own timer has rolled it back, if it ever will.
            (_, None) if is_held => self.rollout.policy.reboot_timeout(),
            (_, None) => self.longest_silence(),
        };
        let silence = self.silence(limit, "The agent has not answered");
        if silence.reason == AGENT_MISSING {
            self.draft.release_slot();
            self.end_trial();
            self.show(Step::Staging, silence);
        } else {
            self.show(Step::Staging, pulling());
        }
    }

    fn await_slot(&mut self, want: Want) {
        let (member, situation, slot) = (self.member(), self.draft.situation, self.draft.slot());
        let obstacle = self.rollout.obstacle(situation.progress, want).filter(|_| !slot.is_held);
        let impediment = member.impediment();
        if let Some(waiting_for) = impediment.clone().or(obstacle) {
            if impediment.is_some() {
                self.end_trial();
            }
            self.draft.release_slot();
            return self.show(Step::Staged, waiting_for);
        }
        let target = member.spec.target.as_ref().map_or("", short);
        let grant = situation.grant.filter(|grant| {
            grant.id > slot.id && grant.is_for(target, want.is_live, situation.now)
        });
        let slot = match grant {
            _ if slot.is_held => slot,
            Some(grant) => {
                let (id, is_canary, is_alone) = (grant.id, grant.is_canary, grant.is_alone);
                self.draft.next.transition = Some(Transition::Started);
                Slot { id, is_held: true, cordons: false, is_canary, is_alone }
            }
            None => {
                let backoff = member.spec.backoff.as_ref();
                let waiting_for = match backoff.filter(|it| it.cause.reason == DRAIN_BLOCKED) {
                    Some(backoff) => backoff.cause.clone(),
                    None if situation.progress.is_proved || want.is_returning => cause(
                        SLOT,
                        "Its turn under maxUnavailable and its pods' PodDisruptionBudgets",
                    ),
                    None => cause("Canary", "The canary nodes go first"),
                };
                return self.show(Step::Staged, waiting_for);
            }
        };
        let cordons = slot.cordons || !(want.is_live || slot.is_alone);
        self.spec().slot = Some(Slot { cordons, ..slot });
        if !want.is_live {
            self.draft.show(Step::Draining, Some(cause(EVICTING, "The node is being cordoned")));
        } else if let Some(pods) = self.draft.pods(Look::List) {
            self.spec().baseline = Some(gate::baseline(situation, &pods.all, true));
            self.begin_switch(Action::ApplyLive);
        }
    }

    pub(super) fn drain(&mut self) {
        let (member, situation, slot) = (self.member(), self.draft.situation, self.draft.slot());
        if member.runs_target() {
            return self.begin_verifying();
        }
        let is_halted = situation.progress.is_halted && !member.spec.is_returning;
        if !slot.is_held || !member.is_on_course() || is_halted || member.impediment().is_some() {
            self.end_trial();
            return self.rest();
        }
        let last = member.spec.waiting_for.clone().unwrap_or_default();
        if self.draft.has_lasted(self.rollout.policy.drain_timeout()) {
            self.end_trial();
            let message = format!("The drain took longer than drainTimeout. {}", last.message);
            return self.back_off(cause(DRAIN_BLOCKED, message), false);
        }
        if slot.cordons && !is_cordoned_for(situation.node, slot) {
            return;
        }
        let look = if slot.cordons { Look::Evict } else { Look::List };
        let Some(pods) = self.draft.pods(look) else { return };
        match &pods.remaining {
            Some(remaining) => {
                if remaining.reason == DRAIN_BLOCKED && last.reason != DRAIN_BLOCKED {
                    self.draft.next.transition = Some(Transition::Blocked(remaining.clone()));
                }
                self.draft.show(Step::Draining, Some(remaining.clone()));
            }
            None => {
                self.spec().baseline = Some(gate::baseline(situation, &pods.all, false));
                self.begin_switch(Action::Reboot);
            }
        }
    }
}

fn pulling() -> Cause {
    cause("Pulling", "The agent is preparing the image")
}
