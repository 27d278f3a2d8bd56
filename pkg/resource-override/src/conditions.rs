//! Sets conditions so that an unchanged state gives an unchanged status.

use k8s_openapi::jiff::Timestamp;
use kube::core::ObjectMeta;
use machinist_api::autoscaling::OverrideCondition;
use machinist_api::conditions::{self, Update};
use serde_json::{Value, json};

/// Why a condition is not in its healthy state.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Problem {
    pub(crate) reason: &'static str,
    pub(crate) message: String,
}

impl Problem {
    pub(crate) fn new(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }
}

/// Sets one condition, and says whether its status, reason or message changed.
pub(crate) fn set(
    conditions: &mut Vec<OverrideCondition>,
    type_: &str,
    holds: bool,
    problem: Option<&Problem>,
    generation: Option<i64>,
) -> bool {
    let (reason, message) = problem.map_or(("", ""), |problem| (problem.reason, &problem.message));
    let update = Update { type_, is_true: holds, reason, message, observed_generation: generation };
    let is_new = conditions::find(conditions, type_).is_none_or(|old| !update.repeats(old));
    conditions::set(conditions, update, Timestamp::now());
    is_new
}

/// A merge patch that fails unless the object is still the one that `status` describes.
pub(crate) fn status_patch(metadata: &ObjectMeta, status: Value) -> Value {
    json!({"metadata": {"resourceVersion": metadata.resource_version}, "status": status})
}
