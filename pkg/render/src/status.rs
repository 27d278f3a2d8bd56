//! Reports a pool's last render in its conditions.

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use machinist_api::conditions::{self, READY, RECONCILING, STALLED, State, Update, Verdict};
use machinist_api::machineconfiguration::{
    MachineConfigPool, RENDER_DEGRADED, RENDER_FAILED, RENDER_WARNING, RENDERED, UPDATED,
};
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
    // On a rendered pool, these three are the rollout controller's.
    let shared = if new.has_rollout_status() && new.is_ready() { 3 } else { 0 };
    let is_resync = old.metadata.resource_version == new.metadata.resource_version;
    is_resync
        || old.metadata.generation != new.metadata.generation
        || old.metadata.labels != new.metadata.labels
        || observed(old) != observed(new)
        || [READY, RECONCILING, STALLED, RENDERED, RENDER_DEGRADED, RENDER_WARNING][shared..]
            .iter()
            .any(|t| old.condition(t) != new.condition(t))
}

/// Sets the pool's conditions. Returns `None` if nothing changed, so that a restart or a resync
/// repeats no event. Otherwise returns the reason and note of each Warning event to record.
pub(crate) fn update(
    pool: &mut MachineConfigPool,
    outcome: &RenderOutcome,
    has_rollout: bool,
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
        Some(failure) => Verdict::stalled(RENDER_FAILED, failure),
        None => {
            Verdict::ready("Rendered", format!("The render is {}", pool.spec.configuration.name))
        }
    };
    if changed && let Some(failure) = failure {
        let selector = pool.spec.machine_config_selector.as_ref().map(parse_selector);
        let selects_all = matches!(selector, Some(Ok(selector)) if selector.selects_all());
        events.push((if selects_all { "SelectingAll" } else { "RenderFailed" }, failure));
    }
    changed |= set_verdict(pool, &verdict, has_rollout, now);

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
///
/// With a rollout, a render does not make the pool ready. The verdict then goes into `Rendered`, and
/// the rollout controller takes the three conditions over until the pool next changes.
pub(crate) fn set_verdict(
    pool: &mut MachineConfigPool,
    verdict: &Verdict,
    has_rollout: bool,
    now: Timestamp,
) -> bool {
    let generation = pool.metadata.generation.unwrap_or_default();
    let status = pool.status.get_or_insert_default();
    let was_behind = std::mem::replace(&mut status.observed_generation, generation) != generation;
    let list = &mut status.conditions;
    if !has_rollout {
        let had_rollout = conditions::find(list, RENDERED).is_some();
        return conditions::set_verdict(list, verdict, None, now) || was_behind || had_rollout;
    }
    let (is_true, Verdict { reason, message, .. }) = (verdict.state == State::Ready, verdict);
    let rendered = Update { type_: RENDERED, is_true, reason, message, ..Update::default() };
    let changed = conditions::set(list, rendered, now) || was_behind;
    if is_true && !changed {
        return false;
    }
    if conditions::is_true(list, UPDATED) {
        conditions::set(list, Update { type_: UPDATED, ..Update::default() }, now);
    }
    let message = "The rollout controller has yet to see the render";
    let handed_on = Verdict::reconciling("WaitingForImage", message);
    conditions::set_verdict(list, if is_true { &handed_on } else { verdict }, None, now) || changed
}

/// The merge patch that stores what [`update`] or [`set_verdict`] changed.
pub(crate) fn patch(pool: &MachineConfigPool, has_rollout: bool) -> Value {
    let mut patch = match pool.has_rollout_status() && !has_rollout {
        true => pool.clone().remove_rollout_status(),
        false => pool.conditions_patch(),
    };
    patch["status"]["observedGeneration"] = json!(pool.metadata.generation);
    patch
}

pub(crate) fn refusal(error: &kube::Error) -> String {
    format!("the API server refuses the render: {}", error.message())
}
