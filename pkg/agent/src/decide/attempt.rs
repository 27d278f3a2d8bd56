//! The steps of one attempt.

use machinist_api::node::{Action, Plan, Request, Target};

use super::{Correction, Facts, Step, fail, next_boot, obstacle, verdict};
use crate::bootc::{Deployment, Deployments, Signature};
use crate::failure::Failure;
use crate::record::Attempt;
use crate::timer::Timer;

/// An attempt needs five steps at most. The rest are for steps that a restart has cut short.
pub(super) const MAX_STEPS: u32 = 12;

/// Begins the attempt at a request that has none.
pub(super) fn begin(facts: &Facts) -> Option<Step> {
    let Facts { spec, record, host, .. } = *facts;
    let request = spec.request.as_ref()?;
    if record.attempt.as_ref().is_some_and(|attempt| attempt.request(spec).is_some()) {
        return None;
    }
    let target = spec.target.clone().unwrap_or_default();
    let mut attempt = Attempt::new(request, target.clone(), &host.boot_id);
    if let Ok(Deployments { booted, rollback, .. }) = &host.deployments {
        attempt.was_booted = target.is(&booted.image);
        attempt.was_rollback = rollback.as_ref().is_some_and(|it| target.is(&it.image));
    }

    let answer = facts.status.and_then(|status| Some((status, status.attempt.as_ref()?)));
    let answer = answer.filter(|(_, it)| (&it.id, it.action) == (&request.id, request.action));
    if !attempt.is_cancellation() && !is_by_digest(&target.reference) {
        let message = format!("spec.target.reference {:?} is not NAME@DIGEST", target.reference);
        attempt.finish(Some(Failure::new("InvalidTarget", message)));
    } else if attempt.is_disruptive() && record.spent_ids.contains(&request.id) {
        let message = "the agent has answered this request before, so the node may not be drained";
        attempt.finish(Some(Failure::new("StaleRequest", message)));
    } else if let Some((status, answer)) = answer.filter(|_| attempt.is_disruptive()) {
        // The record has been lost, so carry on from the status.
        let is_image_at_fault = answer.is_image_at_fault;
        attempt.failure = answer.failure.clone().map(|cause| Failure { cause, is_image_at_fault });
        (attempt.state, attempt.boot_id) = (answer.state, status.boot_id.clone());
        attempt.was_rollback = status.rollback.as_ref().is_some_and(|it| target.is(it));
        (attempt.steps, attempt.has_begun_applying) = (1, true);
    }
    Some(Step::Begin(attempt.into()))
}

/// The reference becomes an argument of bootc, in which systemd would expand `$` and `%`.
fn is_by_digest(reference: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-:/[]".contains(c);
    reference.split_once('@').is_some_and(|(name, digest)| {
        let hex = digest.split_once(':').map_or("", |(_, hex)| hex);
        name.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '[')
            && name.chars().chain(digest.chars()).all(is_allowed)
            && !hex.is_empty()
    })
}

/// The next step of a running attempt, whose request stands.
pub(super) fn advance(
    facts: &Facts,
    deployments: &Deployments,
    attempt: &Attempt,
    request: &Request,
) -> Step {
    let update = Update { facts, deployments, attempt, request, target: &attempt.target };
    let step = match (attempt.action, obstacle(facts)) {
        (Action::Verify, _) => Step::Finish(verdict::of_verify(facts, deployments, attempt)),
        (Action::Cancel | Action::Release, _) => update.cancel(),
        (_, Some(cause)) => Step::Finish(Some(cause.into())),
        (Action::Prepare, None) => update.prepare(),
        (Action::Reboot, None) => update.reboot(),
        (Action::ApplyLive, None) => update.apply_live(),
    };
    if step.belongs_to_attempt() && attempt.steps >= MAX_STEPS {
        let message = format!(
            "the attempt has not ended after {MAX_STEPS} steps: the agent keeps restarting, or \
             something else on the host keeps undoing its work"
        );
        return fail("Interrupted", message);
    }
    step
}

struct Update<'a> {
    facts: &'a Facts<'a>,
    deployments: &'a Deployments,
    attempt: &'a Attempt,
    request: &'a Request,
    target: &'a Target,
}

impl Update<'_> {
    fn prepare(&self) -> Step {
        // A pull takes long, and what an earlier attempt has left must not wait for it.
        if let Some(correction) = next_boot::correction(self.facts, self.deployments) {
            return Step::Correct(correction);
        }
        let Some(Plan { is_live, .. }) = &self.attempt.plan else { return Step::Plan };
        let is_staged = self.deployments.staged.as_ref().is_some_and(|it| self.is_target(it));
        if *is_live || is_staged || !self.can_lock() || self.must_roll_back() {
            return Step::Finish(None);
        }
        match &self.attempt.staging_failure {
            None => Step::Stage { is_locked: true },
            Some(_) if self.can_roll_back() => Step::Finish(None),
            Some(failure) => Step::Finish(Some(failure.clone())),
        }
    }

    fn reboot(&self) -> Step {
        // The timer comes first, so that a stray reboot cannot start the image without it. A way
        // back has no timer, since that would lead to the image that has failed.
        let is_forward = !self.request.is_rollback && !self.is_target(&self.deployments.booted);
        let is_armed =
            matches!(&self.facts.host.timer, Timer::Armed(it) if it.id == self.attempt.id);
        if let Some(after) = self.request.roll_back_after.filter(|_| is_forward && !is_armed) {
            return Step::ArmTimer(after.0);
        }
        if self.is_target(self.deployments.next_boot()) {
            return Step::Reboot;
        }
        if self.must_roll_back() {
            return Step::QueueRollback;
        }
        if self.deployments.staged.as_ref().is_some_and(|it| self.is_target(it)) {
            return Step::Unlock;
        }
        match &self.attempt.staging_failure {
            None => Step::Stage { is_locked: self.can_lock() },
            // Staging is tried first because the rollback deployment lacks later edits of /etc.
            Some(_) if self.can_roll_back() => Step::QueueRollback,
            Some(failure) => Step::Finish(Some(failure.clone())),
        }
    }

    fn apply_live(&self) -> Step {
        if !self.facts.host.in_effect().is_some_and(|image| self.target.is(image)) {
            return match self.attempt.has_begun_applying {
                false => Step::Apply,
                true => {
                    fail("Interrupted", "the change was cut short, and none of it is in effect")
                }
            };
        }
        // A change that cannot be staged is undone, and what is staged is then right again.
        let is_provisional = !self.request.is_rollback && self.facts.host.applied.is_some();
        let discards = |correction: &Correction| {
            *correction == Correction::SwapBootOrder && !self.deployments.is_rollback_queued
        };
        let correction = next_boot::correction(self.facts, self.deployments);
        if let Some(correction) = correction.filter(|it| !(is_provisional && discards(it))) {
            return Step::Correct(correction);
        }
        if self.target.is(&self.deployments.next_boot().image) {
            return Step::Finish(None);
        }
        let otherwise = || Failure::new("StagingFailed", "the next boot would start another image");
        Step::Finish(Some(self.facts.corrections.failure.clone().unwrap_or_else(otherwise)))
    }

    fn cancel(&self) -> Step {
        match next_boot::correction(self.facts, self.deployments) {
            Some(correction) => Step::Correct(correction),
            None if self.facts.record.owns_next_boot => Step::Rest,
            // The timer is about to reboot the host.
            None if matches!(self.facts.host.timer, Timer::Fired(_)) => Step::Rest,
            None => Step::Finish(None),
        }
    }

    /// A deployment that would stop the host from enforcing signatures does not count.
    fn is_target(&self, deployment: &Deployment) -> bool {
        let enforces = |it: &Deployment| it.signature == Signature::Enforced;
        self.target.is(&deployment.image)
            && (enforces(deployment) || !enforces(&self.deployments.booted))
    }

    /// With a live change in effect, a locked staging would let a stray reboot undo that change.
    fn can_lock(&self) -> bool {
        self.facts.host.can_lock && self.facts.host.applied.is_none()
    }

    /// The rollback deployment's boot entry still has its kernel arguments in the right order.
    fn must_roll_back(&self) -> bool {
        self.facts.host.would_misorder_return && self.can_roll_back()
    }

    fn can_roll_back(&self) -> bool {
        let rollback = self.deployments.rollback.as_ref();
        self.request.is_rollback && rollback.is_some_and(|it| self.is_target(it))
    }
}
