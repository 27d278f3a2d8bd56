use kube::core::ObjectMeta;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{OperatorStatus, foreign_kind};

/// The operator's resource for openshift-controller-manager, which holds its observed config.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct OpenShiftControllerManager {
    pub metadata: ObjectMeta,
    pub spec: OpenShiftControllerManagerSpec,
    pub status: OperatorStatus,
}
foreign_kind!(
    OpenShiftControllerManager,
    "operator.openshift.io",
    "OpenShiftControllerManager",
    "openshiftcontrollermanagers"
);

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct OpenShiftControllerManagerSpec {
    pub observed_config: Option<Map<String, Value>>,
}
