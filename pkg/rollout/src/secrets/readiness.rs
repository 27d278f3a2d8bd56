//! What a pool's Secrets mean for its rollout and its conditions.

use machinist_api::conditions::Verdict;
use machinist_api::node::{Cause, MachineOSNodeSpec, SECRET_NOT_DELIVERED};

use super::bundle::Bundle;
use crate::words::cause;

pub(super) const MISSING: &str = "SecretMissing";
pub(super) const INVALID: &str = "SecretInvalid";
pub(super) const NOT_FOR_NODES: &str = "SecretNotForNodes";
pub(super) const TOO_LARGE: &str = "SecretTooLarge";
pub(super) const NOT_SEALED: &str = "SecretNotSealed";
/// Only agents report this.
const NOT_WRITTEN: &str = "SecretNotWritten";
const NAMED_PROBLEMS: usize = 5;

/// The part of a pool's [`Bundle`] that stays the same when a value is rotated.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Readiness {
    has_pull_secret: bool,
    problems: Vec<Cause>,
}

impl Readiness {
    pub(super) fn of(bundle: &Bundle) -> Self {
        let problems = bundle.problems().take(NAMED_PROBLEMS).cloned().collect();
        Self { has_pull_secret: bundle.pull_secret.is_some(), problems }
    }

    /// Why a node may not pull yet. The last good logins are good enough.
    pub(crate) fn impediment(&self, spec: &MachineOSNodeSpec) -> Option<Cause> {
        let sealed = spec.secrets.as_ref().and_then(|it| it.pull_secret.as_ref());
        if !self.has_pull_secret || sealed.is_some_and(|it| it.value.is_some()) {
            return None;
        }
        let unsealed = || cause(NOT_SEALED, "The pull Secret has yet to be sealed for the agent");
        Some(sealed.and_then(|it| it.problem.clone()).unwrap_or_else(unsealed))
    }

    /// The pool's verdict, if a Secret cannot be read, or else if a node has a problem.
    pub(crate) fn verdict(&self, of_node: Option<(&str, &Cause)>) -> Option<Verdict> {
        let Some(first) = self.problems.first() else {
            let (node, Cause { reason, message }) = of_node?;
            let message = format!("Node {node}: {message}");
            // Any other reason is the echo of a problem that has just been mended.
            return Some(match reason.as_str() {
                NOT_WRITTEN => Verdict::stalled(NOT_WRITTEN, message),
                SECRET_NOT_DELIVERED => Verdict::reconciling(SECRET_NOT_DELIVERED, message),
                _ => Verdict::reconciling(NOT_SEALED, message),
            });
        };
        let message = Vec::from_iter(self.problems.iter().map(|it| &*it.message)).join("; ");
        Some(match [INVALID, NOT_FOR_NODES, TOO_LARGE].into_iter().find(|it| *it == first.reason) {
            Some(reason) => Verdict::stalled(reason, message),
            // Another controller, or the same Helm release, may be about to create it.
            None => Verdict::reconciling(MISSING, message),
        })
    }
}
