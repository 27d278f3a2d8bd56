//! The kinds that say how pods' requests and limits are overridden.

mod cluster;
mod namespaced;

use std::collections::BTreeMap;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};

pub use cluster::*;
pub use namespaced::*;

pub(crate) fn crds() -> Vec<CustomResourceDefinition> {
    let mut crds = vec![ClusterResourceOverride::crd(), ResourceOverride::crd()];
    // The derive requires `spec`, which OpenShift's users may leave out.
    crds.iter_mut().flat_map(crate::schema::roots).for_each(|root| root.required = None);
    crds
}

/// What to override in each container of a new pod. A field that is left out is off.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OverridePolicy {
    /// Sets the memory request to this percentage of the memory limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 100))]
    pub memory_request_to_limit_percent: Option<i64>,
    /// Sets the CPU limit from the memory limit: at 100, one core for each GiB. 0 is off.
    #[serde(rename = "limitCPUToMemoryPercent", skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub limit_cpu_to_memory_percent: Option<i64>,
    /// Sets the CPU request to this percentage of the CPU limit, once that is overridden.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 100))]
    pub cpu_request_to_limit_percent: Option<i64>,
    /// Sets the CPU request to this percentage of the one submitted. Wins over cpuRequestToLimitPercent.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 100))]
    pub cpu_request_to_request_percent: Option<i64>,
    /// Gives the SELinux type spc_t to pods that mount a claim and ask for it by label.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub force_selinux_relabel: Option<bool>,
}

/// One aspect of an object's state.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OverrideCondition {
    /// Which aspect this is.
    #[serde(rename = "type")]
    pub type_: String,
    /// True or False.
    pub status: String,
    /// The cause, in one word. A healthy condition has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The cause, for people.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// When the status, reason or message last changed, in RFC 3339 form.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_transition_time: Option<String>,
    /// The generation of the spec that this describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
}

/// OpenShift's CRDs let anything into `status`. It is ours to rewrite, so a wrong type there
/// reads as unset instead of hiding the object's spec.
pub(crate) fn or_default<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(
    input: D,
) -> Result<T, D::Error> {
    Ok(serde_json::from_value(serde_json::Value::deserialize(input)?).unwrap_or_default())
}

/// Keeps every key, so that a merge patch can remove one whose value is wrong.
fn each_or_default<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(
    input: D,
) -> Result<BTreeMap<String, T>, D::Error> {
    let entries: BTreeMap<String, serde_json::Value> = or_default(input)?;
    Ok(entries
        .into_iter()
        .map(|(key, value)| (key, or_default(value).unwrap_or_default()))
        .collect())
}
