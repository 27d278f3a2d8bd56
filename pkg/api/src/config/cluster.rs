//! What an OpenShift cluster says about itself. Read only.

use kube::core::ObjectMeta;
use serde::Deserialize;

use super::foreign_kind;

/// The cluster's release and its optional parts. Only the object named `version` is read.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterVersion {
    /// The standard object metadata.
    pub metadata: ObjectMeta,
    /// The releases and capabilities.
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

/// The status of a [`ClusterVersion`].
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterVersionStatus {
    /// The release that the cluster runs or is moving to.
    pub desired: Release,
    /// The releases that the cluster has run, newest first.
    pub history: Vec<Release>,
    /// The cluster's optional parts.
    pub capabilities: Capabilities,
}

/// An OpenShift release.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct Release {
    /// The release's version, such as `4.19.0`.
    pub version: String,
}

/// The optional parts of a cluster.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct Capabilities {
    /// The names of the installed parts, such as `Build`.
    pub enabled_capabilities: Vec<String>,
}

/// The health of one of the cluster's operators.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterOperator {
    /// The standard object metadata.
    pub metadata: ObjectMeta,
    /// The operator's conditions.
    pub status: OperatorStatus,
}
foreign_kind!(ClusterOperator, "config.openshift.io", "ClusterOperator", "clusteroperators");

/// The status of an OpenShift operator.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct OperatorStatus {
    /// The conditions, such as `Available` and `Degraded`.
    pub conditions: Vec<OperatorCondition>,
}

/// An operator's condition. Unlike in the standard condition, reason and message are optional.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct OperatorCondition {
    /// The condition's type.
    #[serde(rename = "type")]
    pub type_: String,
    /// `True`, `False` or `Unknown`.
    pub status: String,
    /// The cause, for programs.
    pub reason: String,
    /// The cause, for people.
    pub message: String,
    /// When the status last changed, in RFC 3339 form.
    pub last_transition_time: Option<String>,
}

/// The features that are switched on and off, for each release.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct FeatureGate {
    /// The standard object metadata.
    pub metadata: ObjectMeta,
    /// The features of each release.
    pub status: FeatureGateStatus,
}
foreign_kind!(FeatureGate, "config.openshift.io", "FeatureGate", "featuregates");

/// The status of a [`FeatureGate`].
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct FeatureGateStatus {
    /// One entry for each release.
    pub feature_gates: Vec<ReleaseFeatures>,
}

/// The feature gates of one release.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct ReleaseFeatures {
    /// The release's version.
    pub version: String,
    /// The features that are on.
    pub enabled: Vec<Feature>,
    /// The features that are off.
    pub disabled: Vec<Feature>,
}

/// One feature gate.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct Feature {
    /// The feature's name.
    pub name: String,
}
