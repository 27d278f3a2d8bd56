//! What a pool's conditions say of its last render.

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use machinist_api::machineconfiguration::{MachineConfigPool, RENDER_DEGRADED, RENDER_WARNING};
use machinist_osconfig::{Failure, Problem, parse_selector, summary};
use machinist_runtime::ApiErrorExt;

pub(crate) struct Outcome {
    pub(crate) error: Option<String>,
    pub(crate) warnings: Vec<Problem>,
}

impl From<Failure> for Outcome {
    fn from(failure: Failure) -> Self {
        Self { error: Some(failure.to_string()), warnings: failure.warnings }
    }
}

/// Whether an update of a pool concerns rendering. Most are a node controller's counts.
pub(crate) fn needs_sync(old: &MachineConfigPool, new: &MachineConfigPool) -> bool {
    let is_resync = old.metadata.resource_version == new.metadata.resource_version;
    is_resync
        || old.metadata.generation != new.metadata.generation
        || old.metadata.labels != new.metadata.labels
        || [RENDER_DEGRADED, RENDER_WARNING].iter().any(|t| old.condition(t) != new.condition(t))
}

/// Sets the pool's conditions. If that changes them, gives the reason and note of each Warning
/// event that is due, so that a restart or a resync repeats none.
pub(crate) fn update(
    pool: &mut MachineConfigPool,
    outcome: &Outcome,
    now: Timestamp,
) -> Option<Vec<(&'static str, String)>> {
    let mut events = Vec::new();
    let name = pool.name_any();
    let failure = (outcome.error.as_ref())
        .map(|cause| format!("Failed to render configuration for pool {name}: {cause}"));
    let message = failure.as_deref().unwrap_or_default();
    let mut changed = pool.set_condition(RENDER_DEGRADED, failure.is_some(), "", message, now);
    if let Some(failure) = failure.filter(|_| changed) {
        let selector = pool.spec.machine_config_selector.as_ref().map(parse_selector);
        let selects_all = matches!(selector, Some(Ok(selector)) if selector.selects_all());
        events.push((if selects_all { "SelectingAll" } else { "RenderFailed" }, failure));
    }

    let warnings = summary(&outcome.warnings);
    if warnings.is_empty() {
        changed |= pool.remove_condition(RENDER_WARNING);
    } else if pool.set_condition(RENDER_WARNING, true, "IgnoredKeys", &warnings, now) {
        changed = true;
        events.push(("IgnoredKeys", warnings));
    }
    changed.then_some(events)
}

pub(crate) fn refusal(error: &kube::Error) -> String {
    format!("the API server refuses the render: {}", error.message())
}
