//! Other controllers' kinds, with only the fields that builds read.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use k8s_openapi::api::{batch, core};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::Resource;
use serde::Deserialize;
use serde::de::IgnoredAny;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Condition {
    #[serde(rename = "type")]
    pub(crate) type_: String,
    pub(crate) status: String,
    pub(crate) reason: String,
    pub(crate) message: String,
}

#[derive(Clone, Debug, Default, Deserialize, Resource)]
#[resource(inherit = batch::v1::Job)]
#[serde(default)]
pub(crate) struct Job {
    pub(crate) metadata: ObjectMeta,
    pub(crate) status: JobStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct JobStatus {
    pub(crate) active: u32,
    pub(crate) succeeded: u32,
    pub(crate) failed: u32,
    pub(crate) uncounted_terminated_pods: Option<IgnoredAny>,
    pub(crate) conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, Deserialize, Resource)]
#[resource(inherit = core::v1::Pod)]
#[serde(default)]
pub(crate) struct Pod {
    pub(crate) metadata: ObjectMeta,
    pub(crate) status: PodStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct PodStatus {
    /// Set when the pod as a whole was ended, as by eviction.
    pub(crate) message: String,
    pub(crate) conditions: Vec<Condition>,
    pub(crate) container_statuses: Vec<ContainerStatus>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct ContainerStatus {
    pub(crate) state: ContainerState,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct ContainerState {
    pub(crate) waiting: Option<StateDetails>,
    pub(crate) terminated: Option<StateDetails>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct StateDetails {
    pub(crate) exit_code: i32,
    pub(crate) reason: String,
    pub(crate) message: String,
}

#[derive(Clone, Debug, Default, Deserialize, Resource)]
#[resource(inherit = core::v1::Node)]
#[serde(default)]
pub(crate) struct Node {
    pub(crate) metadata: ObjectMeta,
    pub(crate) status: NodeStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct NodeStatus {
    pub(crate) allocatable: BTreeMap<String, String>,
}

/// Of a Secret's data, only registry credentials are kept.
#[derive(Clone, Default, Deserialize, Resource)]
#[resource(inherit = core::v1::Secret)]
#[serde(default)]
pub(crate) struct Secret {
    pub(crate) metadata: ObjectMeta,
    #[serde(rename = "type")]
    pub(crate) type_: String,
    data: RegistryKeys,
}

#[derive(Clone, Default, Deserialize)]
struct RegistryKeys {
    #[serde(rename = ".dockerconfigjson")]
    config_json: Option<ByteString>,
    #[serde(rename = ".dockercfg")]
    legacy: Option<ByteString>,
}

impl Secret {
    pub(crate) fn value(&self, key: &str) -> Option<&[u8]> {
        let value = match key {
            ".dockerconfigjson" => &self.data.config_json,
            ".dockercfg" => &self.data.legacy,
            _ => &None,
        };
        value.as_ref().map(|bytes| bytes.0.as_slice())
    }
}

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Secret").field("name", &self.metadata.name).finish_non_exhaustive()
    }
}
