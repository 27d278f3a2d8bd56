//! The namespaces whose pods are overridden.

/// A namespace opts in with this label and the value `true`.
pub const OPT_IN_LABEL: &str =
    "clusterresourceoverrides.admission.autoscaling.openshift.io/enabled";
/// A namespace is exempt if this label has one of the [`EXEMPT_RUN_LEVELS`].
pub const RUN_LEVEL_LABEL: &str = "openshift.io/run-level";
/// The run levels that start before OpenShift's admission does.
pub const EXEMPT_RUN_LEVELS: [&str; 2] = ["0", "1"];
/// The webhook needs the network, so the pods that provide it must never need the webhook.
pub const EXEMPT_NAMESPACES: [&str; 2] = ["kube-system", "kube-node-lease"];

/// Why a namespace's pods are left alone even if it has opted in.
pub fn exemption(name: &str, run_level: Option<&str>, webhook_namespace: &str) -> Option<String> {
    let place = if EXEMPT_NAMESPACES.contains(&name) {
        name.to_owned()
    } else if name == webhook_namespace {
        "the webhook's own namespace".to_owned()
    } else if run_level.is_some_and(|level| EXEMPT_RUN_LEVELS.contains(&level)) {
        format!("a namespace whose {RUN_LEVEL_LABEL} is 0 or 1")
    } else {
        return None;
    };
    Some(format!("pods are never overridden in {place}"))
}
