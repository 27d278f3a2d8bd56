//! MachineOSConfig and MachineOSBuild, of `machineconfiguration.openshift.io/v1`.

mod build;
mod config;
mod earlier_arguments;
mod image_history;
mod image_log;
pub(crate) mod schema;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use build::{BuildState, Builder, MachineOSBuild, MachineOSBuildSpec, MachineOSBuildStatus};
pub use config::{
    Containerfile, ContainerfileArch, ImageBuilder, ImageBuilderType, MachineOSConfig,
    MachineOSConfigSpec, MachineOSConfigStatus,
};
pub use earlier_arguments::EarlierArguments;
pub use image_history::{HistoryEntry, ImageHistory, digest_of};
pub use image_log::{ImageLog, LogEntry, SourceChange, SourceChanges, SourceHashes};

/// The condition of a MachineOSConfig or MachineOSBuild that lists the warnings about its image.
pub const WARNINGS: &str = "Warnings";
/// The condition of a MachineOSConfig that is true while its base's tag names a newer digest than
/// the current image is built on.
pub const BASE_UPDATE_AVAILABLE: &str = "BaseUpdateAvailable";

/// The pull Secret for the base image if a MachineOSConfig names none. It need not exist.
pub const DEFAULT_PULL_SECRET: &str = "global-pull-secret-copy";

/// Names an object whose kind the field implies.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NameReference {
    /// The object's name.
    #[schemars(schema_with = "schema::object_name")]
    pub name: String,
}

impl From<&str> for NameReference {
    fn from(name: &str) -> Self {
        Self { name: name.to_owned() }
    }
}

/// Names an object of any kind.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ResourceReference {
    /// The API group, such as `batch`.
    #[schemars(schema_with = "schema::object_name")]
    pub group: String,
    /// The plural of the kind, such as `jobs`.
    #[schemars(schema_with = "schema::resource")]
    pub resource: String,
    /// Unset for a cluster-scoped object.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::namespace")]
    pub namespace: Option<String>,
    /// The object's name.
    #[schemars(schema_with = "schema::object_name")]
    pub name: String,
}

pub(crate) fn crds() -> Vec<CustomResourceDefinition> {
    vec![MachineOSConfig::crd(), MachineOSBuild::crd()]
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_documented_fields_are_required() {
        let crd = serde_json::to_value(MachineOSConfig::crd()).unwrap();
        let root = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"];
        let required = json!([
            "imageBuilder",
            "machineConfigPool",
            "renderedImagePushSecret",
            "renderedImagePushSpec"
        ]);
        assert_eq!(root["spec"]["required"], required);
        assert_eq!(root["status"]["required"], json!(null));
        assert_eq!(root["spec"]["properties"]["containerFile"].get("default"), None);
    }
}
