//! What an OpenShift cluster says about itself. Read only.

use kube::core::ObjectMeta;
use serde::Deserialize;

use super::foreign_kind;

/// The cluster's release and its optional parts. The one that counts is named `version`.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterVersion {
    pub metadata: ObjectMeta,
    pub status: ClusterVersionStatus,
}
foreign_kind!(ClusterVersion, "config.openshift.io", "ClusterVersion", "clusterversions");

impl ClusterVersion {
    /// The release that the cluster runs or is moving to. Empty if it names none.
    pub fn version(&self) -> &str {
        match (self.status.desired.version.as_str(), self.status.history.first()) {
            ("", Some(latest)) => &latest.version,
            (desired, _) => desired,
        }
    }

    /// Whether an optional part, such as `Build`, is installed.
    pub fn has_capability(&self, name: &str) -> bool {
        self.status.capabilities.enabled_capabilities.iter().any(|enabled| enabled == name)
    }
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterVersionStatus {
    pub desired: Release,
    /// Newest first.
    pub history: Vec<Release>,
    pub capabilities: Capabilities,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct Release {
    pub version: String,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct Capabilities {
    pub enabled_capabilities: Vec<String>,
}

/// The health of one of the cluster's operators.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterOperator {
    pub metadata: ObjectMeta,
    pub status: OperatorStatus,
}
foreign_kind!(ClusterOperator, "config.openshift.io", "ClusterOperator", "clusteroperators");

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct OperatorStatus {
    pub conditions: Vec<OperatorCondition>,
}

/// A condition in which, unlike in the standard one, reason and message are optional.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct OperatorCondition {
    #[serde(rename = "type")]
    pub type_: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub last_transition_time: Option<String>,
}

/// The features that are switched on and off, for each release.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct FeatureGate {
    pub metadata: ObjectMeta,
    pub status: FeatureGateStatus,
}
foreign_kind!(FeatureGate, "config.openshift.io", "FeatureGate", "featuregates");

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct FeatureGateStatus {
    pub feature_gates: Vec<ReleaseFeatures>,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct ReleaseFeatures {
    pub version: String,
    pub enabled: Vec<Feature>,
    pub disabled: Vec<Feature>,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct Feature {
    pub name: String,
}
