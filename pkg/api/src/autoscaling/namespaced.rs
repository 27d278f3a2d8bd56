//! ResourceOverride.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{OverrideCondition, OverridePolicy, or_default};

/// A policy, and the pods that it is for.
#[derive(Clone, Debug, Default, PartialEq, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "autoscaling.openshift.io",
    version = "v1",
    kind = "ResourceOverride",
    namespaced,
    shortname = "ro",
    doc = "Replaces the cluster's override policy for new pods of its namespace. If several select a pod, the first by name is used.",
    status = "ResourceOverrideStatus",
    derive = "Default",
    derive = "PartialEq",
    printcolumn = r#"{"name":"Memory%","type":"integer","jsonPath":".spec.podResourceOverride.memoryRequestToLimitPercent"}"#,
    printcolumn = r#"{"name":"CPU%","type":"integer","jsonPath":".spec.podResourceOverride.cpuRequestToLimitPercent"}"#,
    printcolumn = r#"{"name":"CPU-Limit%","type":"integer","jsonPath":".spec.podResourceOverride.limitCPUToMemoryPercent"}"#,
    printcolumn = r#"{"name":"Invalid","type":"string","jsonPath":".status.conditions[?(@.type==\"ValidationFailure\")].status"}"#,
    printcolumn = r#"{"name":"Ignored","type":"string","jsonPath":".status.conditions[?(@.type==\"Ignored\")].status"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct ResourceOverrideSpec {
    /// What to override. A field that is left out is off: nothing comes from the cluster's policy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_resource_override: Option<OverridePolicy>,
    /// The pods that this is for: all, if unset or empty.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_selector: Option<PodSelector>,
}

/// A label selector. A pod must meet every part of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodSelector {
    /// Labels that the pod must have, with these values.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub match_labels: BTreeMap<String, String>,
    /// Further tests of its labels.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub match_expressions: Vec<PodSelectorRequirement>,
}

/// A test of one label.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PodSelectorRequirement {
    /// The label's key.
    pub key: String,
    /// How it is tested.
    pub operator: PodSelectorOperator,
    /// At least one value for In and NotIn; none otherwise.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<String>,
}

/// How a label is tested.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs, reason = "comments on variants would change the derived schema")]
pub enum PodSelectorOperator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

/// Whether the policy is in use.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct ResourceOverrideStatus {
    /// Ready, Reconciling and Stalled; and ValidationFailure and Ignored, which are False while the policy is in use.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<OverrideCondition>,
    /// The generation that the conditions describe, or -1 until the controller has seen the object.
    #[serde(rename = "observedGeneration")]
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
}
