//! The fields that the operator owns in each object but the workload, in the notation of
//! [`drift`](super::drift). Where a whole value is compared, the server's defaults are spelled out.

use base64::prelude::{BASE64_STANDARD, Engine};
use machinist_api::autoscaling::OverridePolicy;
use machinist_sizing::{EXEMPT_NAMESPACES, EXEMPT_RUN_LEVELS, OPT_IN_LABEL, RUN_LEVEL_LABEL};
use serde_json::{Value, json};

use super::parts::{POLICY, Part, RBAC};
use crate::certificate::{BUNDLE_KEY, CERTIFICATE_KEY, Material, PRIVATE_KEY_KEY};
use crate::names::{
    CLUSTER, OPERAND, PROBE_LABEL, PROBE_WEBHOOK, SERVING_SECRET, WEBHOOK, WEBHOOK_PATH,
};
use crate::options::{METRICS_PORT, Operand, WEBHOOK_PORT_NAME};

const NAME_LABEL: &str = "kubernetes.io/metadata.name";
pub(super) const OWNER_KIND: &str = "ClusterResourceOverride";

/// Adds what every installed object has.
pub(super) fn owned(mut manifest: Value, owner_uid: &str) -> Value {
    let metadata = &mut manifest["metadata"];
    metadata["labels"]["operator.autoscaling.openshift.io/clusterresourceoverride"] = "true".into();
    metadata["ownerReferences"] = json!([{
        "apiVersion": "operator.autoscaling.openshift.io/v1", "kind": OWNER_KIND,
        "name": CLUSTER, "uid": owner_uid, "controller": true,
    }]);
    manifest
}

/// Removes annotations by which OpenShift's service CA would overwrite our certificates.
fn without_service_ca(names: &[&str]) -> Value {
    let keys = names.iter().flat_map(|name| {
        ["alpha", "beta"].map(|stage| format!("service.{stage}.openshift.io/{name}"))
    });
    json!({"annotations": keys.map(|key| (key, Value::Null)).collect::<Value>()})
}

pub(super) fn configuration(policy: &OverridePolicy) -> Value {
    json!({"immutable": null, "data": {"configuration.yaml": machinist_yaml::to_string(&json!({"spec": policy}))}})
}

pub(super) fn secret(material: &Material) -> Value {
    json!({
        "metadata": without_service_ca(&["originating-service-name", "originating-service-uid", "expiry"]),
        "type": "kubernetes.io/tls",
        "immutable": null,
        "data": {
            CERTIFICATE_KEY: BASE64_STANDARD.encode(&material.certificate),
            PRIVATE_KEY_KEY: BASE64_STANDARD.encode(&material.key),
            BUNDLE_KEY: BASE64_STANDARD.encode(&material.bundle),
        },
    })
}

pub(super) fn service() -> Value {
    json!({
        "metadata": without_service_ca(&["serving-cert-secret-name", "serving-cert-signed-by"]),
        "spec": {
            "type": "ClusterIP", "externalName": null, "publishNotReadyAddresses": null,
            "internalTrafficPolicy": "Cluster",
            "selector": {OPERAND: "true"},
            "ports": [
                {"name": "https", "protocol": "TCP", "port": 443, "targetPort": WEBHOOK_PORT_NAME},
                {"name": "metrics", "protocol": "TCP", "port": METRICS_PORT, "targetPort": METRICS_PORT},
            ],
        },
    })
}

pub(super) fn budget() -> Value {
    json!({"spec": {
        "selector": {"matchLabels": {OPERAND: "true"}},
        "maxUnavailable": 1, "minAvailable": null, "unhealthyPodEvictionPolicy": "AlwaysAllow",
    }})
}

pub(super) fn cluster_role() -> Value {
    let read = ["get", "list", "watch"];
    json!({"aggregationRule": null, "rules": [
        {"apiGroups": [""], "resources": ["namespaces"], "verbs": read},
        {"apiGroups": [""], "resources": ["limitranges"], "verbs": ["list", "watch"]},
        {"apiGroups": ["autoscaling.openshift.io"], "resources": ["resourceoverrides"], "verbs": ["list", "watch"]},
        {
            "apiGroups": ["operator.autoscaling.openshift.io"], "resources": ["clusterresourceoverrides"],
            "resourceNames": [CLUSTER], "verbs": read,
        },
        {"apiGroups": ["apiextensions.k8s.io"], "resources": ["customresourcedefinitions"], "verbs": ["list", "watch"]},
        {"apiGroups": ["events.k8s.io"], "resources": ["events"], "verbs": ["create", "patch"]},
    ]})
}

pub(super) fn role() -> Value {
    json!({"rules": [
        {"apiGroups": [""], "resources": ["secrets"], "resourceNames": [SERVING_SECRET], "verbs": ["list", "watch"]},
    ]})
}

pub(super) fn binding(role: Part, namespace: &str) -> Value {
    json!({
        "roleRef": {"apiGroup": RBAC, "kind": role.kind.name, "name": role.name},
        "subjects": [{"apiGroup": null, "kind": "ServiceAccount", "name": OPERAND, "namespace": namespace}],
    })
}

/// What becomes of a pod when an API server cannot call the webhook.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Enforcement {
    /// The pod is admitted. A new registration stays on trial until a probe has passed, so that a
    /// webhook behind a firewall never refuses pods.
    Trial,
    /// The pod is refused.
    Strict,
}

impl Enforcement {
    /// That of a stored registration, or of a new one.
    pub(super) fn of(registration: Option<&Value>) -> Self {
        let Some(registration) = registration else { return Self::Trial };
        let selector = &registration["webhooks"][1]["objectSelector"]["matchLabels"];
        if selector[PROBE_LABEL] == Self::Trial.probe_label() { Self::Trial } else { Self::Strict }
    }

    /// The value of [`PROBE_LABEL`] that the registration selects. It differs between the two, so
    /// that a probe passes only once the API server has loaded the present registration.
    pub(super) fn probe_label(self) -> &'static str {
        match self {
            Self::Trial => "trial",
            Self::Strict => "strict",
        }
    }
}

pub(super) fn registration(
    operand: &Operand,
    namespace: &str,
    bundle: &[u8],
    enforcement: Enforcement,
) -> Value {
    let mut client = match operand {
        Operand::InProcess(in_process) => {
            json!({"url": format!("{}{WEBHOOK_PATH}", in_process.url.origin().ascii_serialization())})
        }
        Operand::Pods(_) => {
            json!({"service": {"namespace": namespace, "name": OPERAND, "path": WEBHOOK_PATH, "port": 443}})
        }
    };
    client["caBundle"] = BASE64_STANDARD.encode(bundle).into();
    let mut metadata = without_service_ca(&["inject-cabundle"]);
    // Without this, AKS adds to the namespace selector each time that we restore it.
    metadata["annotations"]["admissions.enforcer/disabled"] = "true".into();
    let rule = |operation: &str, resource: &str| {
        json!({
            "apiGroups": [""], "apiVersions": ["v1"], "resources": [resource],
            "operations": [operation], "scope": "Namespaced",
        })
    };
    let mut webhooks = [
        json!({
            "name": WEBHOOK,
            "rules": [rule("CREATE", "pods"), rule("UPDATE", "pods/resize")],
            "namespaceSelector": {
                "matchLabels": {OPT_IN_LABEL: "true"},
                "matchExpressions": [
                    {"key": RUN_LEVEL_LABEL, "operator": "NotIn", "values": EXEMPT_RUN_LEVELS},
                    exemption(namespace),
                    {"key": NAME_LABEL, "operator": "NotIn", "values": EXEMPT_NAMESPACES},
                ],
            },
            "objectSelector": {},
            "failurePolicy": if enforcement == Enforcement::Trial { "Ignore" } else { "Fail" },
            "reinvocationPolicy": "IfNeeded",
        }),
        json!({
            "name": PROBE_WEBHOOK,
            "rules": [rule("UPDATE", "configmaps")],
            "namespaceSelector": {"matchLabels": {NAME_LABEL: namespace}},
            "objectSelector": {"matchLabels": {PROBE_LABEL: enforcement.probe_label()}},
            "failurePolicy": "Fail",
            "reinvocationPolicy": "Never",
        }),
    ];
    for webhook in &mut webhooks {
        webhook["clientConfig"] = client.clone();
        webhook["matchConditions"] = Value::Null;
        webhook["matchPolicy"] = "Equivalent".into();
        webhook["sideEffects"] = "None".into();
        webhook["timeoutSeconds"] = 5.into();
        webhook["admissionReviewVersions"] = json!(["v1"]);
    }
    json!({"metadata": metadata, "webhooks": webhooks})
}

/// Keeps the webhook from blocking the creation of its own pods.
fn exemption(namespace: &str) -> Value {
    json!({"key": NAME_LABEL, "operator": "NotIn", "values": [namespace]})
}

/// Whether a stored registration was made from `namespace`, and not by the Go operator or a
/// machinist elsewhere.
pub(super) fn is_ours(registration: &Value, namespace: &str) -> bool {
    let webhook = &registration["webhooks"][0];
    let tests = webhook["namespaceSelector"]["matchExpressions"].as_array();
    webhook["clientConfig"]["service"]["namespace"] == namespace
        && webhook["clientConfig"]["service"]["name"] == OPERAND
        || tests.is_some_and(|tests| tests.contains(&exemption(namespace)))
}

pub(super) fn policy() -> Value {
    json!({"spec": {
        "failurePolicy": "Fail", "paramKind": null, "matchConditions": null, "variables": null,
        "matchConstraints": {
            "matchPolicy": "Equivalent", "namespaceSelector": {}, "objectSelector": {},
            "resourceRules": [{
                "apiGroups": ["autoscaling.openshift.io"], "apiVersions": ["v1"], "resources": ["resourceoverrides"],
                "operations": ["CREATE"], "scope": "Namespaced",
            }],
        },
        "validations": [{
            "expression": "!request.namespace.matches('^(openshift|kube|kubernetes)(-|$)')",
            "message": "a ResourceOverride is not allowed in a system namespace: \
                openshift, kube, kubernetes, or one of those followed by a dash",
        }],
    }})
}

pub(super) fn policy_binding() -> Value {
    json!({"spec": {"policyName": POLICY.name, "validationActions": ["Deny"], "matchResources": null, "paramRef": null}})
}
