//! Sets conditions so that an unchanged state gives an unchanged status.

use k8s_openapi::jiff::Timestamp;
use kube::core::ObjectMeta;
use machinist_api::autoscaling::OverrideCondition;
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
    let mut new = OverrideCondition {
        type_: type_.into(),
        status: if holds { "True" } else { "False" }.into(),
        reason: problem.map(|problem| problem.reason.into()),
        message: problem.map(|problem| problem.message.clone()),
        last_transition_time: Some(format!("{:.0}", Timestamp::now())),
        observed_generation: generation,
    };
    let Some(old) = conditions.iter_mut().find(|old| old.type_ == type_) else {
        conditions.push(new);
        return true;
    };
    let changed =
        (&old.status, &old.reason, &old.message) != (&new.status, &new.reason, &new.message);
    if !changed {
        new.last_transition_time = old.last_transition_time.take().or(new.last_transition_time);
    }
    *old = new;
    changed
}

/// A merge patch that fails unless the object is still the one that `status` describes.
pub(crate) fn status_patch(metadata: &ObjectMeta, status: Value) -> Value {
    json!({"metadata": {"resourceVersion": metadata.resource_version}, "status": status})
}
