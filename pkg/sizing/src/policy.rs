//! Validates policies, and chooses the policy for a pod.

use machinist_api::autoscaling::{
    OverridePolicy, PodSelector, PodSelectorOperator, ResourceOverrideSpec,
};

use crate::pod::Pod;

/// The policy for `pod`, and all the `overrides` that select the pod.
///
/// `overrides` are the namespace's ResourceOverrides in order of name, and `spec` reads one. The
/// first valid one that selects the pod replaces the cluster's policy.
pub fn choose_policy<'a, T>(
    pod: &Pod,
    cluster: OverridePolicy,
    overrides: &'a [T],
    spec: impl Fn(&T) -> &ResourceOverrideSpec,
) -> (OverridePolicy, Vec<&'a T>) {
    let applies = |candidate: &&T| {
        let spec = spec(candidate);
        spec.pod_selector.as_ref().is_none_or(|selector| selects(selector, |key| pod.label(key)))
            && validate_namespaced(spec).is_ok()
    };
    let matching: Vec<_> = overrides.iter().filter(applies).collect();
    let first = matching.first().map(|first| spec(first).pod_resource_override.unwrap_or_default());
    (first.unwrap_or(cluster), matching)
}

/// Names the field of a ClusterResourceOverride's policy that is out of range.
pub fn validate_cluster(policy: &OverridePolicy) -> Result<(), String> {
    validate(policy, "spec.podResourceOverride.spec")
}

/// Holds a policy to the ranges of the CRDs. `path` is the policy's field in its object.
fn validate(policy: &OverridePolicy, path: &str) -> Result<(), String> {
    for (field, percent) in [
        ("memoryRequestToLimitPercent", policy.memory_request_to_limit_percent),
        ("cpuRequestToLimitPercent", policy.cpu_request_to_limit_percent),
        ("cpuRequestToRequestPercent", policy.cpu_request_to_request_percent),
    ] {
        if let Some(percent @ (..=0 | 101..)) = percent {
            return Err(format!("{path}.{field}: {percent} is not between 1 and 100"));
        }
    }
    match policy.limit_cpu_to_memory_percent {
        Some(percent @ ..0) => {
            Err(format!("{path}.limitCPUToMemoryPercent: {percent} is negative"))
        }
        _ => Ok(()),
    }
}

/// Names the field of a ResourceOverride that is invalid, and says why.
pub fn validate_namespaced(spec: &ResourceOverrideSpec) -> Result<(), String> {
    validate(&spec.pod_resource_override.unwrap_or_default(), "spec.podResourceOverride")?;
    let Some(selector) = &spec.pod_selector else { return Ok(()) };
    for (key, value) in &selector.match_labels {
        validate_label(key, [value])
            .map_err(|cause| format!("spec.podSelector.matchLabels: {cause}"))?;
    }
    for (index, test) in selector.match_expressions.iter().enumerate() {
        let takes_values =
            matches!(test.operator, PodSelectorOperator::In | PodSelectorOperator::NotIn);
        match (takes_values, test.values.is_empty()) {
            (true, true) => Err(format!("{:?} needs at least one value", test.operator)),
            (false, false) => Err(format!("{:?} takes no values", test.operator)),
            _ => validate_label(&test.key, &test.values),
        }
        .map_err(|cause| format!("spec.podSelector.matchExpressions[{index}]: {cause}"))?;
    }
    Ok(())
}

fn validate_label<'a>(
    key: &str,
    values: impl IntoIterator<Item = &'a String>,
) -> Result<(), String> {
    let is_key = match key.split_once('/') {
        Some((domain, name)) => is_domain(domain) && is_name(name),
        None => is_name(key),
    };
    if !is_key {
        return Err(format!("\"{key:.320}\" is not a label key"));
    }
    match values.into_iter().find(|value| !value.is_empty() && !is_name(value)) {
        Some(value) => Err(format!("\"{value:.80}\" is not a label value")),
        None => Ok(()),
    }
}

fn is_name(text: &str) -> bool {
    text.len() <= 63 && is_word(text, |c| c.is_ascii_alphanumeric(), "-_.")
}

fn is_domain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_dns_label)
}

/// Whether `text` has only the characters that a namespace's name may have.
pub fn is_dns_label(text: &str) -> bool {
    text.len() <= 253 && is_word(text, |c| matches!(c, 'a'..='z' | '0'..='9'), "-")
}

fn is_word(text: &str, is_letter: fn(char) -> bool, inner: &str) -> bool {
    text.starts_with(is_letter)
        && text.ends_with(is_letter)
        && text.chars().all(|c| is_letter(c) || inner.contains(c))
}

/// Whether a pod is selected, given a way to read its labels.
fn selects<'a>(selector: &PodSelector, label: impl Fn(&str) -> Option<&'a str>) -> bool {
    selector.match_labels.iter().all(|(key, value)| label(key) == Some(value))
        && selector.match_expressions.iter().all(|test| {
            let value = label(&test.key);
            let is_listed = test.values.iter().any(|listed| Some(listed.as_str()) == value);
            match test.operator {
                PodSelectorOperator::In => is_listed,
                PodSelectorOperator::NotIn => !is_listed,
                PodSelectorOperator::Exists => value.is_some(),
                PodSelectorOperator::DoesNotExist => value.is_none(),
            }
        })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn expression(key: &str, operator: &str, values: &[&str]) -> Value {
        json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]})
    }

    #[test]
    fn selectors_match_as_in_kubernetes() {
        for (selector, expected) in [
            (json!({}), true),
            (json!({"matchLabels": {"tier": "web"}}), true),
            (json!({"matchLabels": {"tier": "web", "zone": ""}}), false),
            (expression("tier", "In", &["db", "web"]), true),
            (expression("zone", "In", &[""]), false),
            (expression("tier", "NotIn", &["web"]), false),
            (expression("zone", "NotIn", &["a"]), true),
            (expression("tier", "Exists", &[]), true),
            (expression("tier", "DoesNotExist", &[]), false),
        ] {
            let parsed = from_value(selector.clone()).unwrap();
            assert_eq!(
                selects(&parsed, |key| (key == "tier").then_some("web")),
                expected,
                "{selector}"
            );
        }
    }

    #[test]
    fn a_bad_selector_is_named_with_its_cause() {
        let verdict =
            |selector| validate_namespaced(&from_value(json!({"podSelector": selector})).unwrap());
        assert_eq!(verdict(json!({"matchLabels": {"example.com/A_b": ""}})), Ok(()));
        for (selector, message) in [
            (expression("a", "In", &[]), "matchExpressions[0]: In needs at least one value"),
            (expression("a", "Exists", &["b"]), "matchExpressions[0]: Exists takes no values"),
            (
                expression("A.com/b", "Exists", &[]),
                "matchExpressions[0]: \"A.com/b\" is not a label key",
            ),
            (json!({"matchLabels": {"a/b/c": "d"}}), "matchLabels: \"a/b/c\" is not a label key"),
            (json!({"matchLabels": {"a": "b c"}}), "matchLabels: \"b c\" is not a label value"),
        ] {
            assert_eq!(verdict(selector), Err(format!("spec.podSelector.{message}")));
        }
    }
}
