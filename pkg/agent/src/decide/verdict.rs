//! Judges a reboot by the image that the host runs.

use machinist_api::node::{Action, AttemptState};

use super::Facts;
use crate::bootc::Deployments;
use crate::failure::Failure;
use crate::record::Attempt;
use crate::timer::Timer;

/// How long a host may take to go down. systemd itself forces the reboot after 30 minutes.
pub(super) const SHUTDOWN_SECONDS: u64 = 35 * 60;

pub(super) fn is_shutting_down(facts: &Facts) -> bool {
    let this_boot = facts.record.running().filter(|it| it.boot_id == facts.host.boot_id);
    this_boot.is_some_and(|attempt| {
        // A soft reboot keeps the boot ID.
        let booted = facts.host.deployments.as_ref().map(|it| &it.booted.image);
        let has_arrived = !attempt.was_booted && booted.is_ok_and(|it| attempt.target.is(it));
        let is_recent = |at: u64| facts.host.uptime < at.saturating_add(SHUTDOWN_SECONDS);
        // An agent that died as it asked does not know the answer. If it still may, it asks again.
        let asked_at = attempt.reboot_asked_at.filter(|_| attempt.request(facts.spec).is_none());
        !has_arrived && attempt.reboot_accepted_at.or(asked_at).is_some_and(is_recent)
    })
}

/// How a Reboot attempt ends, if that is now known. One that has succeeded can still fail, until
/// the controller has seen it.
pub(super) fn of_reboot(facts: &Facts, deployments: &Deployments) -> Option<Option<Failure>> {
    let Facts { spec, record, host, .. } = *facts;
    let attempt = record.attempt.as_ref().filter(|it| it.action == Action::Reboot)?;
    let is_open = attempt.state == AttemptState::Succeeded && attempt.request(spec).is_some();
    if !attempt.is_running() && !is_open {
        return None;
    }
    let booted = &deployments.booted.image;
    let failure = if matches!(&host.timer, Timer::Fired(it) if it.id == attempt.id) {
        rolled_back(deployments, attempt)
    } else if attempt.target.is(booted) && host.applied.is_none() {
        return attempt.is_running().then_some(None);
    } else if attempt.boot_id == host.boot_id {
        attempt.reboot_accepted_at?;
        Failure::new("RebootFailed", "systemd accepted the reboot, but the host is still up")
    } else if host.has_failed_finalization {
        let message = "ostree could not finish the staged deployment at shutdown, so the host \
                       booted its old image; see `journalctl -u ostree-boot-complete` there";
        Failure::new("FinalizationFailed", message)
    } else {
        other_image(deployments, attempt)
    };
    Some(Some(failure))
}

pub(super) fn of_verify(
    facts: &Facts,
    deployments: &Deployments,
    attempt: &Attempt,
) -> Option<Failure> {
    let is_in_effect = facts.host.in_effect().is_some_and(|image| attempt.target.is(image));
    // A timer that has fired for another image has been cleared by now.
    match facts.host.timer {
        Timer::Fired(_) => Some(rolled_back(deployments, attempt)),
        _ => (!is_in_effect).then(|| other_image(deployments, attempt)),
    }
}

fn rolled_back(deployments: &Deployments, attempt: &Attempt) -> Failure {
    let booted = &deployments.booted.image;
    let outcome = match attempt.target.is(booted) {
        true => "is rolling the host back".into(),
        false => format!("has returned the host to {}", booted.reference),
    };
    let message = format!("the new image was not confirmed in time, so its timer {outcome}");
    Failure::of_image("RolledBack", message)
}

fn other_image(deployments: &Deployments, attempt: &Attempt) -> Failure {
    let booted = &deployments.booted.image.reference;
    let is_rollback = deployments.rollback.as_ref().is_some_and(|it| attempt.target.is(&it.image));
    if is_rollback && !attempt.was_rollback {
        Failure::of_image("FellBack", format!("the host fell back from the target to {booted}"))
    } else {
        Failure::new("OtherImageBooted", format!("the host has booted {booted}, not the target"))
    }
}
