//! ClusterResourceOverride.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{OverrideCondition, OverridePolicy, each_or_default, or_default};

/// The cluster's policy, and where its webhook runs.
#[derive(Clone, Debug, Default, PartialEq, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "operator.autoscaling.openshift.io",
    version = "v1",
    kind = "ClusterResourceOverride",
    shortname = "cro",
    doc = "Installs the webhook that sets new pods' requests from their limits. Only the one named cluster has any effect.",
    status = "ClusterResourceOverrideStatus",
    derive = "Default",
    derive = "PartialEq",
    printcolumn = r#"{"name":"Available","type":"string","jsonPath":".status.conditions[?(@.type==\"Available\")].status"}"#,
    printcolumn = r#"{"name":"Memory%","type":"integer","jsonPath":".spec.podResourceOverride.spec.memoryRequestToLimitPercent"}"#,
    printcolumn = r#"{"name":"CPU%","type":"integer","jsonPath":".spec.podResourceOverride.spec.cpuRequestToLimitPercent"}"#,
    printcolumn = r#"{"name":"CPU-Limit%","type":"integer","jsonPath":".spec.podResourceOverride.spec.limitCPUToMemoryPercent"}"#,
    printcolumn = r#"{"name":"Version","type":"string","jsonPath":".status.version"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"InstallReadinessFailure\")].message"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct ClusterResourceOverrideSpec {
    /// The policy for pods that no ResourceOverride selects.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_resource_override: Option<PodResourceOverride>,
    /// The number and placement of the webhook's pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deployment_overrides: Option<DeploymentOverrides>,
}

impl ClusterResourceOverrideSpec {
    /// The policy, with everything off if none is given.
    pub fn policy(&self) -> OverridePolicy {
        self.pod_resource_override.and_then(|wrapper| wrapper.spec).unwrap_or_default()
    }
}

/// Holds the cluster's policy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PodResourceOverride {
    /// What to override. A field that is left out is off.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spec: Option<OverridePolicy>,
}

/// The number and placement of the webhook's pods.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DeploymentOverrides {
    /// How many pods run the webhook: 2 if unset. At 0 nothing is overridden.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 2147483647))]
    pub replicas: Option<i64>,
    /// Labels that their nodes must have. Replaces the default unless empty.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub node_selector: BTreeMap<String, String>,
    /// Taints that they tolerate. Replaces the default unless empty.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tolerations: Vec<OperandToleration>,
}

/// A toleration, as in a pod's spec.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OperandToleration {
    /// The taint's key, or any if unset.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// Equal, the default, or Exists.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub operator: Option<String>,
    /// The taint's value, for Equal.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
    /// The taint's effect, or any if unset.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effect: Option<String>,
    /// How long a pod stays on a node that gains a NoExecute taint.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub toleration_seconds: Option<i64>,
}

/// What is installed, and whether it works.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct ClusterResourceOverrideStatus {
    /// Ready, Reconciling, Stalled, Available and InstallReadinessFailure.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<OverrideCondition>,
    /// The generation that the conditions describe, or -1 until the controller has seen the object.
    #[serde(rename = "observedGeneration")]
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The version of the operator that last completed a rollout.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// The image of the last complete rollout.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// Under configuration, a SHA-256 of the spec that was last acted on.
    #[serde(
        default,
        deserialize_with = "each_or_default",
        skip_serializing_if = "BTreeMap::is_empty"
    )]
    pub hash: BTreeMap<String, String>,
    /// The installed objects, under keys such as deploymentRef.
    #[serde(
        default,
        deserialize_with = "each_or_default",
        skip_serializing_if = "BTreeMap::is_empty"
    )]
    pub resources: BTreeMap<String, InstalledObject>,
    /// When the webhook's certificate is next replaced, in RFC 3339 form.
    #[serde(rename = "certsRotateAt")]
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Option::is_none")]
    pub certs_rotate_at: Option<String>,
}

/// Names an object that the operator keeps.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct InstalledObject {
    /// Its group and version.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub api_version: Option<String>,
    /// Its kind.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    /// Its namespace, if it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// Its name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Its UID.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uid: Option<String>,
}
