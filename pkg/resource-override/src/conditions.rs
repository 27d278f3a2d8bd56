//! Sets conditions so that an unchanged state gives an unchanged status.

use k8s_openapi::jiff::Timestamp;
use kube::core::ObjectMeta;
use machinist_api::autoscaling::OverrideCondition;
use machinist_api::conditions::{self, Update};
use serde_json::{Value, json};

pub(crate) const AVAILABLE: &str = "Available";
pub(crate) const NOT_AVAILABLE: &str = "AdmissionWebhookNotAvailable";

/// Why a condition is not in its healthy state.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ConditionCause {
    pub(crate) reason: &'static str,
    pub(crate) message: String,
}

impl ConditionCause {
    pub(crate) fn new(reason: &'static str, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }
}

/// Sets a condition that is true while something is wrong, and says whether that is news.
pub(crate) fn set_fault(
    conditions: &mut Vec<OverrideCondition>,
    type_: &str,
    cause: Option<&ConditionCause>,
    generation: Option<i64>,
) -> bool {
    let update = fault(type_, cause, generation);
    let is_new = conditions::find(conditions, type_).is_none_or(|old| !update.repeats(old));
    conditions::set(conditions, update, Timestamp::now());
    is_new
}

/// Sets `Available`, which is true unless there is a reason `why_not`.
pub(crate) fn set_available(
    conditions: &mut Vec<OverrideCondition>,
    why_not: Option<String>,
    generation: Option<i64>,
) {
    let cause = why_not.map(|message| ConditionCause::new(NOT_AVAILABLE, message));
    let update =
        Update { is_true: cause.is_none(), ..fault(AVAILABLE, cause.as_ref(), generation) };
    conditions::set(conditions, update, Timestamp::now());
}

fn fault<'a>(
    type_: &'a str,
    cause: Option<&'a ConditionCause>,
    observed_generation: Option<i64>,
) -> Update<'a> {
    let (reason, message) = cause.map_or(("", ""), |cause| (cause.reason, &cause.message));
    Update { type_, is_true: cause.is_some(), reason, message, observed_generation }
}

/// A merge patch that fails unless the object is still the one that `status` describes.
pub(crate) fn status_patch(metadata: &ObjectMeta, status: Value) -> Value {
    json!({"metadata": {"resourceVersion": metadata.resource_version}, "status": status})
}
