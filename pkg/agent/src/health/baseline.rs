//! What was already wrong with a host before an update.

use std::collections::BTreeSet;

use machinist_api::node::{Action, Target};
use serde::{Deserialize, Serialize};

use super::Reading;
use crate::decide::Facts;
use crate::record::Attempt;

/// A service that has restarted this recently before an update may go on doing so after it.
const RESTARTING_SECONDS: u64 = 600;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Baseline {
    /// The image that is judged against it.
    pub(crate) target: Target,
    /// Whether the host was healthy on that image when the agent last looked.
    pub(crate) is_passed: bool,
    pub(super) failed_units: BTreeSet<String>,
    pub(super) restarting_units: BTreeSet<String>,
    pub(super) missing_kernel_arguments: BTreeSet<String>,
}

impl Baseline {
    /// The baseline of an attempt that begins, and whether to [`add`](Self::add) the host's present
    /// faults to it. `None` keeps the last one.
    pub(crate) fn for_attempt(facts: &Facts, attempt: &Attempt) -> Option<(Self, bool)> {
        let (last, in_effect) = (facts.record.baseline.as_ref(), facts.host.in_effect()?);
        let target = attempt.target.clone();
        let empty = Self { target: target.clone(), ..Self::default() };
        if !attempt.has_gate() {
            return None;
        }
        if target.is(in_effect) {
            // It is too late to look. If the record of an update has been lost, nothing is excused.
            let answer = facts.status.and_then(|status| status.attempt.as_ref());
            let is_lost = last.is_none()
                && answer.is_some_and(|it| {
                    matches!(it.action, Action::Reboot | Action::ApplyLive | Action::Verify)
                });
            let is_kept = last.is_some_and(|last| last.target.is(in_effect));
            return (!is_kept).then_some((empty, !is_lost));
        }
        if !attempt.is_disruptive() || !attempt.is_running() {
            return None;
        }
        // What an image that has not passed has broken is no excuse for the next one, unless that
        // is the way back.
        let is_rollback = facts.spec.request.as_ref().is_some_and(|it| it.is_rollback);
        Some(match last.filter(|last| !last.is_passed && last.target.is(in_effect)) {
            Some(last) => (Self { target, ..last.clone() }, is_rollback),
            None => (empty, true),
        })
    }

    pub(crate) fn add(&mut self, reading: Reading) {
        let restarting = reading.units.services.into_iter().filter(|it| {
            it.awaits_restart || (it.restarts > 0 && it.seconds_since_start < RESTARTING_SECONDS)
        });
        for service in restarting {
            // A loop may end at systemd's start limit on one boot, and not on the next.
            self.failed_units.extend(service.awaits_restart.then(|| service.name.clone()));
            self.restarting_units.insert(service.name);
        }
        self.failed_units.extend(reading.units.failed);
        self.missing_kernel_arguments.extend(reading.missing_kernel_arguments);
    }

    pub(super) fn excuses_restarts(&self, unit: &str) -> bool {
        self.restarting_units.contains(unit) || self.failed_units.contains(unit)
    }
}
