//! Which MachineConfigs a pool takes, and in what order.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::api::ObjectMeta;
use kube::core::{ParseExpressionError, Selector, SelectorExt};
use kube::{Resource, ResourceExt};
use machinist_api::machineconfiguration::{MachineConfig, MachineConfigPool, ROLE_LABEL};

use crate::Diagnostic;

/// The MachineConfigs that `pool` selects, in merge order: those of the worker role and then the
/// others, each by name. A render is never among them.
pub fn select<'a>(
    pool: &MachineConfigPool,
    machine_configs: impl IntoIterator<Item = &'a MachineConfig>,
) -> Result<Vec<&'a MachineConfig>, Diagnostic> {
    let selector = selector(pool)?;
    let mut inputs: Vec<_> =
        machine_configs.into_iter().filter(|config| selects(&selector, &config.metadata)).collect();
    inputs.sort_by_cached_key(|config| {
        let is_worker = config.labels().get(ROLE_LABEL).is_some_and(|role| role == "worker");
        (!is_worker, config.metadata.name.as_deref())
    });
    Ok(inputs)
}

/// Whether a pool with this [`selector`] takes a MachineConfig.
pub fn selects(selector: &Selector, machine_config: &ObjectMeta) -> bool {
    selector.matches(machine_config.labels.as_ref().unwrap_or(&Default::default()))
        && !is_render(machine_config)
}

/// Whether a MachineConfig is the output of rendering.
pub fn is_render(machine_config: &ObjectMeta) -> bool {
    let is_unlabelled = machine_config.labels.as_ref().is_none_or(|labels| labels.is_empty());
    let mut owners = machine_config.owner_references.iter().flatten();
    rendered_for(machine_config).is_some()
        && (is_unlabelled || owners.any(|owner| owner.kind == MachineConfigPool::kind(&())))
}

/// The pool in a name of the form `rendered-<pool>-<hash>`.
pub fn rendered_for(machine_config: &ObjectMeta) -> Option<&str> {
    let (pool, hash) = machine_config.name.as_ref()?.strip_prefix("rendered-")?.rsplit_once('-')?;
    (hash.len() == 32 && hash.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(pool)
}

/// The pool's `machineConfigSelector`, or why it selects nothing.
pub fn selector(pool: &MachineConfigPool) -> Result<Selector, Diagnostic> {
    let problem = |message: &str| Diagnostic::in_spec("machineConfigSelector", message);
    let written = pool.spec.machine_config_selector.as_ref();
    let written = written.ok_or_else(|| problem("is not set, so no MachineConfig matches"))?;
    let selector = parse_selector(written).map_err(|cause| problem(&cause))?;
    if selector.selects_all() {
        return Err(problem("is empty, which would select every MachineConfig"));
    }
    Ok(selector)
}

/// Parses a selector. Unlike kube's conversion, this refuses what Kubernetes refuses.
pub fn parse_selector(written: &LabelSelector) -> Result<Selector, String> {
    for requirement in written.match_expressions.iter().flatten() {
        let has_values = requirement.values.as_ref().is_some_and(|values| !values.is_empty());
        let operators = if has_values { ["In", "NotIn"] } else { ["Exists", "DoesNotExist"] };
        if !operators.contains(&requirement.operator.as_str()) {
            return Err(format!(
                "the expression for {:?} must be In or NotIn with values, \
                 or Exists or DoesNotExist without",
                requirement.key
            ));
        }
    }
    written.clone().try_into().map_err(|error: ParseExpressionError| error.0)
}
