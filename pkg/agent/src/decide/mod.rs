//! The agent's next step, as a pure function of the request, its record and the host.

mod attempt;
mod next_boot;
mod obstacle;
#[cfg(test)]
mod tests;
mod verdict;

use std::time::Duration;

use machinist_api::node::{
    Action, AttemptState, Cause, HostImage, MachineOSNodeSpec, MachineOSNodeStatus, Request,
};

pub(crate) use self::next_boot::{Correction, Corrections};
pub(crate) use self::obstacle::obstacle;
use crate::bootc::{self, Deployments};
use crate::failure::Failure;
use crate::record::{Attempt, Record};
use crate::timer::{Arming, Timer};

/// What the agent has seen of the host.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct HostState {
    pub(crate) boot_id: String,
    /// In seconds.
    pub(crate) uptime: u64,
    pub(crate) deployments: Result<Deployments, Cause>,
    /// Whether bootc can stage an image that a reboot would not start.
    pub(crate) can_lock: bool,
    /// The image whose changes have been applied live.
    pub(crate) applied: Option<HostImage>,
    pub(crate) timer: Timer,
    /// Whether ostree failed to finish the staged deployment, as the last boot ended.
    pub(crate) has_failed_finalization: bool,
    /// Whether staging the rollback deployment's image would misorder its kernel arguments.
    pub(crate) would_misorder_return: bool,
}

impl HostState {
    pub(crate) fn in_effect(&self) -> Option<&HostImage> {
        self.applied.as_ref().or(self.deployments.as_ref().ok().map(|it| &it.booted.image))
    }
}

/// All that [`decide`] looks at.
#[derive(Clone, Copy)]
pub(crate) struct Facts<'a> {
    /// Empty if the object does not exist.
    pub(crate) spec: &'a MachineOSNodeSpec,
    /// The status on the server, which stands in for a lost record.
    pub(crate) status: Option<&'a MachineOSNodeStatus>,
    pub(crate) record: &'a Record,
    pub(crate) host: &'a HostState,
    pub(crate) corrections: &'a Corrections,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Step {
    /// Wait for something to change.
    Rest,
    Begin(Box<Attempt>),
    Finish(Option<Failure>),
    /// Ask whether the target can be applied live.
    Plan,
    Stage {
        is_locked: bool,
    },
    Unlock,
    /// Make the rollback deployment the next boot.
    QueueRollback,
    ArmTimer(Duration),
    Apply,
    Reboot,
    DisarmTimer,
    /// Forget that the timer has fired.
    ClearTimer,
    Correct(Correction),
}

impl Step {
    pub(crate) fn belongs_to_attempt(&self) -> bool {
        self.needs_approval() || matches!(self, Self::Plan | Self::Stage { .. } | Self::ArmTimer(_))
    }

    /// Whether the request must be read from the server first.
    pub(crate) fn needs_approval(&self) -> bool {
        matches!(
            self,
            Self::Stage { is_locked: false }
                | Self::Unlock
                | Self::QueueRollback
                | Self::Apply
                | Self::Reboot
        )
    }

    pub(crate) fn changes_next_boot(&self) -> bool {
        match self {
            Self::Correct(correction) => *correction != Correction::Release,
            // An attempt that is taken over from the status may have done so already.
            Self::Begin(attempt) => attempt.is_disruptive() && attempt.steps > 0,
            step => step.needs_approval(),
        }
    }
}

pub(crate) fn decide(facts: &Facts) -> Step {
    let Facts { spec, record, host, .. } = *facts;
    // Nothing can call a reboot off, and the new image needs its timer.
    if verdict::is_shutting_down(facts) {
        return Step::Rest;
    }
    if is_armed_in_vain(facts) {
        return Step::DisarmTimer;
    }
    let deployments = match &host.deployments {
        Ok(deployments) => deployments,
        Err(cause) => return without_deployments(facts, cause),
    };
    if let Some(failure) = verdict::of_reboot(facts, deployments) {
        return Step::Finish(failure);
    }
    if let Some(step) = after_firing(facts, deployments) {
        return step;
    }
    if let Some(running) = record.running() {
        return match running.request(spec) {
            Some(request) => attempt::advance(facts, deployments, running, request),
            None => withdrawn(),
        };
    }
    let correct = || next_boot::correction(facts, deployments).map(Step::Correct);
    attempt::begin(facts).or_else(correct).unwrap_or(Step::Rest)
}

/// Any change of the request shows that the controller and the agent can reach each other.
fn is_armed_in_vain(facts: &Facts) -> bool {
    let Timer::Armed(Arming { id, .. }) = &facts.host.timer else { return false };
    let has_failed = |it: &Attempt| it.id == *id && it.state == AttemptState::Failed;
    facts.spec.request.as_ref().is_none_or(|request| request.id != *id)
        || facts.record.attempt.as_ref().is_some_and(has_failed)
}

/// Keeps out of the way of a timer that has fired, and forgets it once that has been reported.
fn after_firing(facts: &Facts, deployments: &Deployments) -> Option<Step> {
    let Facts { spec, record, host, .. } = *facts;
    let Timer::Fired(Arming { id, digest }) = &host.timer else { return None };
    // A queued rollback is the timer's, and correcting it would undo it.
    let is_updating = record.running().is_some_and(Attempt::is_disruptive);
    if record.owns_next_boot && !is_updating && deployments.unlocked().is_none() {
        return Some(Step::Correct(Correction::Release));
    }
    // A Verify of that image must fail too, since the host may be about to reboot.
    let is_target = spec.target.as_ref().is_some_and(|target| target.digest() == digest);
    let is_asked = |it: &Request| it.id == *id || (it.action == Action::Verify && is_target);
    let is_over = !deployments.is_rollback_queued && !spec.request.as_ref().is_some_and(is_asked);
    is_over.then_some(Step::ClearTimer)
}

fn without_deployments(facts: &Facts, cause: &Cause) -> Step {
    match facts.record.running() {
        Some(running) if running.request(facts.spec).is_none() => withdrawn(),
        Some(running) if running.is_cancellation() && !facts.record.owns_next_boot => {
            Step::Finish(None)
        }
        // The host may be in any state, and bootc may answer next time.
        Some(_) if cause.reason == bootc::FAILED => Step::Rest,
        Some(_) => Step::Finish(Some(cause.clone().into())),
        None => {
            let action = facts.spec.request.as_ref().map(|request| request.action);
            let can_begin = cause.reason != bootc::FAILED
                || matches!(action, Some(Action::Cancel | Action::Release));
            attempt::begin(facts).filter(|_| can_begin).unwrap_or(Step::Rest)
        }
    }
}

fn withdrawn() -> Step {
    fail("Withdrawn", "the request was withdrawn")
}

fn fail(reason: &str, message: impl AsRef<str>) -> Step {
    Step::Finish(Some(Failure::new(reason, message)))
}
