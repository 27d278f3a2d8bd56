//! ConfigObserver, of `machinist.dev/v1alpha1`.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{CustomResource, CustomResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::os_build::schema;

/// Which fields go where, and what rolls when they change.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "machinist.dev",
    version = "v1alpha1",
    kind = "ConfigObserver",
    namespaced,
    status = "ConfigObserverStatus",
    doc = "Copies fields of other objects into a file in a ConfigMap, and rolls workloads when they change.",
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "!has(self.values) || self.values.all(v, has(self.sources) && self.sources.exists(s, s.name == v.from))",
        "message": "each `from` must be the name of an entry of sources",
        "fieldPath": ".values",
    },
    {
        "rule": "!has(self.values) || !has(self.sources) || !self.sources.exists(s, s.apiVersion == 'v1' && s.kind == 'Secret' && self.values.exists(v, v.from == s.name))",
        "message": "nothing of a Secret is copied into a ConfigMap; mount the Secret, and name it in rollOn",
        "fieldPath": ".values",
    },
    {
        "rule": "!has(self.values) || size(self.values) == 0 || has(self.configMap)",
        "message": "values need a configMap to go into",
        "fieldPath": ".configMap",
    },
    {
        "rule": "!has(self.rollOn) || self.rollOn.all(name, has(self.sources) && self.sources.exists(s, s.name == name))",
        "message": "each must be the name of an entry of sources",
        "fieldPath": ".rollOn",
    },
    {
        "rule": "!has(self.rollOn) || size(self.rollOn) == 0 || (has(self.roll) && size(self.roll) > 0)",
        "message": "rollOn needs a workload to roll",
        "fieldPath": ".roll",
    },
]))]
pub struct ConfigObserverSpec {
    /// The ServiceAccount of this namespace with whose rights every object is read and written.
    #[schemars(schema_with = "schema::object_name")]
    pub service_account_name: String,
    /// The objects to read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub sources: Vec<ObservedSource>,
    /// The file that gets the values. Any change of its text rolls the workloads.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub config_map: Option<ConfigMapFile>,
    /// The fields to copy.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["path"]))]
    pub values: Vec<ObservedValue>,
    /// The names of sources that roll the workloads when anything but their metadata or status
    /// changes. Nothing is copied from them, so they may be Secrets.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), inner(length(max = 63)))]
    #[schemars(extend("x-kubernetes-list-type" = "set"))]
    pub roll_on: Vec<String>,
    /// The workloads of this namespace to roll.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["kind", "name"]))]
    pub roll: Vec<RolledWorkload>,
}

/// One object of any kind.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ObservedSource {
    /// What `from` and `rollOn` call this source.
    #[schemars(length(min = 1, max = 63))]
    pub name: String,
    /// The object's group and version, such as `v1` or `apps/v1`.
    #[schemars(length(max = 317), regex(pattern = "^([a-z0-9][-a-z0-9.]*/)?[a-z0-9]+$"))]
    pub api_version: String,
    /// The object's kind, such as `Service`.
    #[schemars(length(max = 63), regex(pattern = "^[A-Za-z][-A-Za-z0-9]*$"))]
    pub kind: String,
    /// The object's name.
    // It becomes one segment of a URL, so it must not be able to name a subresource.
    #[schemars(length(max = 253), regex(pattern = "^[A-Za-z0-9][-A-Za-z0-9._:@]*$"))]
    pub object_name: String,
    /// The object's namespace, if its kind has one. The default is the observer's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::namespace")]
    pub namespace: Option<String>,
}

/// A YAML or JSON file in a ConfigMap of the observer's namespace. The ConfigMap is never created.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ConfigMapFile {
    /// The ConfigMap's name.
    #[schemars(length(max = 253), regex(pattern = "^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$"))]
    pub name: String,
    /// The file's key in the ConfigMap's `data`, such as `config.yaml` or `settings.json`.
    #[schemars(length(max = 253), regex(pattern = "^[-._a-zA-Z0-9]+$"))]
    pub key: String,
}

/// A field of a source, and its place in the file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ObservedValue {
    /// Keys of the file joined by dots, such as `database.host`. A dot in a key is written `\.`.
    #[schemars(length(min = 1, max = 256))]
    pub path: String,
    /// The name of a source.
    #[schemars(length(min = 1, max = 63))]
    pub from: String,
    /// The field, as kubectl writes it, such as `.spec.clusterIP`.
    #[schemars(length(min = 1, max = 256))]
    pub json_path: String,
}

/// A workload whose pods are replaced when what it depends on changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RolledWorkload {
    /// Its kind.
    pub kind: WorkloadKind,
    /// Its name.
    #[schemars(schema_with = "schema::object_name")]
    pub name: String,
}

/// The kinds of `apps/v1` that roll when their pod template changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs, reason = "a variant's doc would turn the CRD's enum into a oneOf")]
pub enum WorkloadKind {
    Deployment,
    StatefulSet,
    DaemonSet,
}

impl WorkloadKind {
    /// The kind as an object names it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Deployment => "Deployment",
            Self::StatefulSet => "StatefulSet",
            Self::DaemonSet => "DaemonSet",
        }
    }
}

/// Whether the file and the workloads are up to date.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConfigObserverStatus {
    /// Ready, Reconciling and Stalled.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::conditions")]
    pub conditions: Vec<Condition>,
    /// The generation that the conditions describe, or -1 until the controller has seen the observer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
}

pub(crate) fn crds() -> Vec<CustomResourceDefinition> {
    vec![ConfigObserver::crd()]
}
