//! The updater's part of the status.

use machinist_api::node::{Cause, HostImage, MachineOSNodeStatus};
use machinist_layer::live::Inventory;

use crate::bootc::{self, Deployment, Deployments, Overlay};
use crate::decide::{Facts, obstacle};
use crate::failure::cause;
use crate::host::Host;
use crate::record::Attempt;
use crate::timer;

/// `sha256:` and twelve digits.
const SHORT_DIGEST: usize = 19;

/// Fills in all but the health.
pub(super) fn describe(status: &mut MachineOSNodeStatus, facts: &Facts, host: &Host) {
    let state = facts.host;
    status.boot_id.clone_from(&state.boot_id);
    status.unsupported = obstacle(facts);
    status.attempt = facts.record.attempt.as_ref().map(Attempt::to_status);
    status.warnings.clear();
    let deployments = state.deployments.as_ref();
    // What bootc last told this process is still the best that is known.
    if deployments.is_err_and(|cause| cause.reason == bootc::FAILED) {
        return;
    }
    let deployments = deployments.ok();
    let image = |it: &Deployment| Some(it.image.clone()).filter(|it| !it.digest.is_empty());
    let staged = deployments.and_then(|it| it.staged.as_ref());
    status.booted = deployments.and_then(|it| image(&it.booted));
    status.applied.clone_from(&state.applied);
    status.staged = staged.and_then(image);
    status.is_staged_locked = staged.is_some_and(|it| it.is_locked);
    status.rollback = deployments.and_then(|it| image(it.rollback.as_ref()?));
    status.image = status.in_effect().map(short_name).unwrap_or_default();
    if let Some(deployments) = deployments {
        let all = [next_boot(facts, deployments), no_timer(facts, deployments, host)];
        status.warnings.extend(all.into_iter().chain([usr_overlay(deployments)]).flatten());
    }
}

/// The digest that people know is the reference's, which may be an index's.
fn short_name(image: &HostImage) -> String {
    let digest = image.reference.rsplit_once('@').map_or(&*image.digest, |(_, digest)| digest);
    digest.chars().take(SHORT_DIGEST).collect()
}

fn next_boot(facts: &Facts, deployments: &Deployments) -> Option<Cause> {
    let next = &deployments.next_boot().image;
    let is_updating = facts.record.running().is_some_and(Attempt::is_disruptive);
    if is_updating || next.digest == facts.host.in_effect()?.digest {
        return None;
    }
    let name = if next.reference.is_empty() { "another deployment" } else { &next.reference };
    let why = match &facts.corrections.failure {
        Some(failure) => format!("the agent cannot change that: {}", failure.cause.message),
        None if facts.record.owns_next_boot => "the agent has yet to change that".into(),
        None => "something other than the agent has arranged that".into(),
    };
    Some(cause("NextBootDiffers", format!("a reboot would start {name}, and {why}")))
}

fn no_timer(facts: &Facts, deployments: &Deployments, host: &Host) -> Option<Cause> {
    let target = facts.spec.target.as_ref()?;
    let folder = match &deployments.staged {
        _ if target.is(&deployments.booted.image) => "",
        Some(staged) if target.is(&staged.image) => staged.folder.as_ref()?,
        _ => return None,
    };
    let has = |path: &str| host.path(format!("{folder}{path}")).exists();
    let why = match has(Inventory::PATH) {
        true => "its base image has no /sysroot",
        false => "this release of machinist did not build it",
    };
    let message = format!(
        "the target has no rollback timer, because {why}; a node that it cuts off from the \
         cluster stays on it"
    );
    (has("/usr") && !has(timer::UNIT)).then(|| cause("NoRollbackTimer", message))
}

fn usr_overlay(deployments: &Deployments) -> Option<Cause> {
    let message = "/usr has an overlay, whose changes the next reboot discards";
    (deployments.usr_overlay == Some(Overlay::Transient)).then(|| cause("UsrOverlay", message))
}
