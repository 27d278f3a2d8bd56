//! Reports a pool's last render in its conditions.

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use machinist_api::conditions::{self, READY, RECONCILING, STALLED, Update, Verdict};
use machinist_api::machineconfiguration::{MachineConfigPool, RENDER_DEGRADED, RENDER_WARNING};
use machinist_osconfig::{Diagnostic, RenderError, parse_selector, summary};
use machinist_runtime::ApiErrorExt;
use serde_json::{Value, json};

pub(crate) struct RenderOutcome {
    pub(crate) error: Option<String>,
    /// The MachineConfigs that the error names.
    pub(crate) culprits: Vec<String>,
    pub(crate) warnings: Vec<Diagnostic>,
}

impl RenderOutcome {
    pub(crate) fn rendered(warnings: Vec<Diagnostic>) -> Self {
        Self { error: None, culprits: Vec::new(), warnings }
    }
}

impl From<RenderError> for RenderOutcome {
    fn from(failure: RenderError) -> Self {
        let error = Some(failure.to_string());
        let culprits =
            failure.errors.into_iter().filter_map(|error| error.machine_config).collect();
        Self { error, culprits, warnings: failure.warnings }
    }
}

/// Whether an update of a pool concerns rendering. Most updates only change the node counts.
pub(crate) fn needs_sync(old: &MachineConfigPool, new: &MachineConfigPool) -> bool {
    let observed =
        |pool: &MachineConfigPool| pool.status.as_ref().map(|status| status.observed_generation);
    let is_resync = old.metadata.resource_version == new.metadata.resource_version;
    is_resync
        || old.metadata.generation != new.metadata.generation
        || old.metadata.labels != new.metadata.labels
        || observed(old) != observed(new)
        || [READY, RECONCILING, STALLED, RENDER_DEGRADED, RENDER_WARNING]
            .iter()
            .any(|t| old.condition(t) != new.condition(t))
}

/// Sets the pool's conditions. Returns `None` if nothing changed, so that a restart or a resync
/// repeats no event. Otherwise returns the reason and note of each Warning event to record.
pub(crate) fn update(
    pool: &mut MachineConfigPool,
    outcome: &RenderOutcome,
    now: Timestamp,
) -> Option<Vec<(&'static str, String)>> {
    let mut events = Vec::new();
    let name = pool.name_any();
    let failure = outcome.error.as_ref().map(|cause| failure_message(&name, cause));
    let message = failure.as_deref().unwrap_or_default();
    let degraded =
        Update { type_: RENDER_DEGRADED, is_true: failure.is_some(), message, ..Update::default() };
    let mut changed = pool.set_condition(degraded, now);
    let verdict = match &failure {
        Some(failure) => Verdict::stalled("RenderFailed", failure),
        None => {
            Verdict::ready("Rendered", format!("The render is {}", pool.spec.configuration.name))
        }
    };
    if changed && let Some(failure) = failure {
        let selector = pool.spec.machine_config_selector.as_ref().map(parse_selector);
        let selects_all = matches!(selector, Some(Ok(selector)) if selector.selects_all());
        events.push((if selects_all { "SelectingAll" } else { "RenderFailed" }, failure));
    }
    changed |= set_verdict(pool, &verdict, now);

    let warnings = summary(&outcome.warnings);
    let warning = Update {
        type_: RENDER_WARNING,
        is_true: true,
        reason: "IgnoredKeys",
        message: &warnings,
        observed_generation: None,
    };
    if warnings.is_empty() {
        changed |= pool.remove_condition(RENDER_WARNING);
    } else if pool.set_condition(warning, now) {
        changed = true;
        events.push(("IgnoredKeys", warnings));
    }
    changed.then_some(events)
}

pub(crate) fn failure_message(pool: &str, cause: &str) -> String {
    format!("Failed to render configuration for pool {pool}: {cause}")
}

/// Sets `observedGeneration` and the kstatus conditions. Returns whether that changed the pool.
pub(crate) fn set_verdict(pool: &mut MachineConfigPool, verdict: &Verdict, now: Timestamp) -> bool {
    let generation = pool.metadata.generation.unwrap_or_default();
    let status = pool.status.get_or_insert_default();
    let was_behind = std::mem::replace(&mut status.observed_generation, generation) != generation;
    conditions::set_verdict(&mut status.conditions, verdict, None, now) || was_behind
}

/// The merge patch that stores what [`update`] or [`set_verdict`] changed.
pub(crate) fn patch(pool: &MachineConfigPool) -> Value {
    let mut patch = pool.conditions_patch();
    patch["status"]["observedGeneration"] = json!(pool.metadata.generation);
    patch
}

pub(crate) fn refusal(error: &kube::Error) -> String {
    format!("the API server refuses the render: {}", error.message())
}
