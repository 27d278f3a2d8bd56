//! These types serialise as their Go counterparts do, since the observed config repeats them: an
//! empty optional string, list or map is left out, and an optional boolean or number is not.

use std::borrow::Cow;
use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::EnvVar;

/// Cluster-wide settings for application builds.
#[derive(CustomResource, Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[kube(
    group = "config.openshift.io",
    version = "v1",
    kind = "Build",
    derive = "PartialEq",
    doc = "Defaults and overrides for application builds. Only the one named `cluster` is read.",
    printcolumn(
        name = "Force pull",
        type_ = "boolean",
        json_path = ".spec.buildOverrides.forcePull"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = crate::schema::unused_fields(&["additionalTrustedCA"]))]
pub struct BuildSpec {
    /// Defaults for settings that a build leaves unset.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub build_defaults: Option<BuildDefaults>,
    /// Settings that override those of every build.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub build_overrides: Option<BuildOverrides>,
}

/// Defaults for settings that a build leaves unset.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = crate::schema::unused_fields(&["defaultProxy", "gitProxy"]))]
pub struct BuildDefaults {
    /// Environment variables, in order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub env: Vec<EnvVar>,
    /// Labels for the built image.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub image_labels: Vec<ImageLabel>,
    /// Compute resources for the build's pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<BuildResources>,
}

/// Settings that override those of every build.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct BuildOverrides {
    /// Labels for the built image.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub image_labels: Vec<ImageLabel>,
    /// Labels that a node needs in order to run builds.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub node_selector: BTreeMap<String, String>,
    /// Taints that a build's pod tolerates.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tolerations: Vec<Toleration>,
    /// Whether to pull images that the node already has. Unset leaves it to each build.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub force_pull: Option<bool>,
}

/// A label on a built image.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ImageLabel {
    /// The label's key.
    #[serde(default)]
    // Keeps the default out of the CRD, so that the object is stored as it was written.
    #[schemars(skip_serializing_if = "String::is_empty")]
    pub name: String,
    /// The label's text.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub value: String,
}

/// As in a pod's `tolerations`.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Toleration {
    /// The taint's key; empty for any.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub key: String,
    /// `Equal` or `Exists`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub operator: String,
    /// The taint's value, for `Equal`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub value: String,
    /// The taint's effect; empty for any.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub effect: String,
    /// How long the pod may stay after a `NoExecute` taint appears.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub toleration_seconds: Option<i64>,
}

/// As in a container's `resources`.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct BuildResources {
    /// The most that a build may use, by resource name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub limits: BTreeMap<String, RawQuantity>,
    /// What is set aside for a build, by resource name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub requests: BTreeMap<String, RawQuantity>,
    /// The pod's resource claims that a build uses.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub claims: Vec<ResourceClaim>,
}

/// Names one of the pod's resource claims.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ResourceClaim {
    /// The claim's name in the pod.
    pub name: String,
    /// One request of the claim; empty for all.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub request: String,
}

/// A Kubernetes quantity as it was written.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(untagged, expecting = "a quantity, such as 2 or \"500Mi\"")]
pub enum RawQuantity {
    /// Written without quotes.
    Number(serde_json::Number),
    /// Written as a string.
    Text(String),
}

impl JsonSchema for RawQuantity {
    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        const NUMBER: &str = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)";
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "pattern": format!("^{NUMBER}([numkMGTPE]|[KMGTPE]i|[eE]{NUMBER})?$"),
        })
    }
}
