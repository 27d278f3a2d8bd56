use kube::core::ObjectMeta;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{OperatorStatus, foreign_kind};

/// The operator's resource for openshift-controller-manager, which holds its observed config.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct OpenShiftControllerManager {
    /// The standard object metadata.
    pub metadata: ObjectMeta,
    /// The observed config.
    pub spec: OpenShiftControllerManagerSpec,
    /// The operator's conditions.
    pub status: OperatorStatus,
}
foreign_kind!(
    OpenShiftControllerManager,
    "operator.openshift.io",
    "OpenShiftControllerManager",
    "openshiftcontrollermanagers"
);

/// The part of the spec that the config observer writes.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct OpenShiftControllerManagerSpec {
    /// The configuration that was derived from other objects of the cluster.
    pub observed_config: Option<Map<String, Value>>,
}
