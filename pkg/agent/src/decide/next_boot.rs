//! Keeps a stray reboot from changing the image: outside a Reboot attempt, the next boot must start
//! the image that is in effect.
//!
//! bootc has no command that only discards a staged image. Staging another replaces it in one step,
//! but needs the registry. `rollback` discards it without one, and a second `rollback` restores the
//! boot order.

use machinist_api::node::HostImage;

use super::Facts;
use crate::bootc::{Deployment, Deployments, repository};
use crate::failure::Failure;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Correction {
    Stage {
        reference: String,
        is_locked: bool,
    },
    Unlock,
    SwapBootOrder,
    /// The next boot is right, and later changes of it are somebody else's.
    Release,
}

/// What has been tried since the last pause. It keeps a correction that fails from spinning.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Corrections {
    stagings: u8,
    swaps: u8,
    pub(crate) failure: Option<Failure>,
}

impl Corrections {
    pub(crate) fn note(&mut self, correction: &Correction, failure: Option<Failure>) {
        match correction {
            Correction::Stage { .. } | Correction::Unlock => self.stagings += 1,
            Correction::SwapBootOrder => self.swaps += 1,
            Correction::Release => *self = Self::default(),
        }
        self.failure = failure.or(self.failure.take());
    }

    pub(crate) fn start_again(&mut self) {
        (self.stagings, self.swaps) = (0, 0);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.stagings == 0 && self.swaps == 0
    }
}

pub(super) fn correction(facts: &Facts, deployments: &Deployments) -> Option<Correction> {
    let Facts { spec, record, host, corrections: tried, .. } = *facts;
    let in_effect = host.in_effect()?;
    let is_right = |deployment: &Deployment| deployment.image.digest == in_effect.digest;
    let wrong = deployments.unlocked().filter(|staged| !is_right(staged));
    // The record may have been lost, or something may have unlocked what the agent staged.
    let is_target = |staged: &Deployment| spec.target.iter().any(|it| it.is(&staged.image));
    if !record.owns_next_boot && !wrong.is_some_and(is_target) {
        return None;
    }
    if deployments.is_rollback_queued && record.owns_next_boot {
        return (tried.swaps < 4).then_some(Correction::SwapBootOrder);
    }
    if is_right(deployments.next_boot()) {
        return Some(Correction::Release);
    }
    let is_live = host.applied.is_some();
    if tried.stagings == 0 && is_live && deployments.staged.as_ref().is_some_and(is_right) {
        return Some(Correction::Unlock);
    }
    if tried.stagings == 0 && (is_live || deployments.booted.is_from_registry) {
        let is_locked = host.can_lock && !is_live;
        return Some(Correction::Stage { reference: by_digest(in_effect), is_locked });
    }
    let can_discard = wrong.is_some() && deployments.rollback.is_some() && tried.swaps < 2;
    can_discard.then_some(Correction::SwapBootOrder)
}

/// A tag may have moved since the host pulled it.
fn by_digest(image: &HostImage) -> String {
    if image.reference.contains('@') {
        return image.reference.clone();
    }
    format!("{}@{}", repository(&image.reference), image.digest)
}
