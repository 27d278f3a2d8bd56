//! The states in which the agent leaves a host alone.

use machinist_api::node::Cause;

use super::Facts;
use crate::bootc::{Overlay, Signature};
use crate::failure::cause;
use crate::timer::Timer;

/// Why the host cannot be updated, or only at the cost of something that its administrator did.
pub(crate) fn obstacle(facts: &Facts) -> Option<Cause> {
    let deployments = match &facts.host.deployments {
        Ok(deployments) => deployments,
        Err(cause) => return Some(cause.clone()),
    };
    let mut current = deployments.staged.iter().chain([&deployments.booted]);
    let queued = deployments.rollback.as_ref().filter(|_| deployments.is_rollback_queued);
    let is_queued_by_hand = queued.is_some_and(|queued| {
        let is_wanted = facts.spec.target.as_ref().is_some_and(|it| it.is(&queued.image));
        !is_wanted && !facts.record.owns_next_boot && !matches!(facts.host.timer, Timer::Fired(_))
    });
    let (reason, message) = if deployments.is_read_only {
        ("ReadOnlyHost", "the host runs from a read-only medium")
    } else if current.any(|deployment| deployment.is_incompatible) {
        let message = "the host has changes made with rpm-ostree, which an update would drop; \
                       `rpm-ostree reset` and a reboot undo them";
        ("LocalChanges", message)
    } else if deployments.usr_overlay == Some(Overlay::Persistent) {
        ("LocalChanges", "the host has a hotfix overlay on /usr, which an update would drop")
    } else if deployments.booted.signature == Signature::Other {
        let message = "the host verifies its image through an ostree remote, which `bootc switch` \
                       would stop doing";
        ("OstreeSignatures", message)
    } else if is_queued_by_hand {
        let message = "someone has run `bootc rollback` on the host; reboot it, or run that \
                       command again to undo it";
        ("RollbackQueued", message)
    } else {
        return None;
    };
    Some(cause(reason, message))
}
