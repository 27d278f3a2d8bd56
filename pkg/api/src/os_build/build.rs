#![allow(unreachable_pub, reason = "KubeSchema copies each struct into a function")]

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::{CustomResource, KubeSchema};
use serde::{Deserialize, Serialize};

use super::{NameReference, ResourceReference, schema};

/// What is built. It cannot change.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[kube(
    group = "machineconfiguration.openshift.io",
    version = "v1",
    kind = "MachineOSBuild",
    status = "MachineOSBuildStatus",
    shortname = "mosb",
    derive = "PartialEq",
    doc = "One build of an OS image. The build controller creates these.",
    printcolumn = r#"{"name":"Prepared","type":"string","jsonPath":".status.conditions[?(@.type==\"Prepared\")].status"}"#,
    printcolumn = r#"{"name":"Building","type":"string","jsonPath":".status.conditions[?(@.type==\"Building\")].status"}"#,
    printcolumn = r#"{"name":"Succeeded","type":"string","jsonPath":".status.conditions[?(@.type==\"Succeeded\")].status"}"#,
    printcolumn = r#"{"name":"Interrupted","type":"string","jsonPath":".status.conditions[?(@.type==\"Interrupted\")].status"}"#,
    printcolumn = r#"{"name":"Failed","type":"string","jsonPath":".status.conditions[?(@.type==\"Failed\")].status"}"#,
    printcolumn = r#"{"name":"Image","type":"string","priority":1,"jsonPath":".status.digestedImagePushSpec"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[x_kube(validation = Rule::new("self == oldSelf").message("the spec of a build is immutable"))]
#[serde(rename_all = "camelCase")]
pub struct MachineOSBuildSpec {
    /// The rendered MachineConfig.
    pub machine_config: NameReference,
    /// The MachineOSConfig that asked for the build.
    #[serde(rename = "machineOSConfig")]
    pub machine_os_config: NameReference,
    /// The tag that the image is pushed to.
    #[schemars(schema_with = "schema::push_spec")]
    pub rendered_image_push_spec: String,
}

/// How far the build has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new(
    "!has(self.buildEnd) || (has(self.buildStart) && self.buildEnd > self.buildStart)"
).message("buildEnd must be after buildStart"))]
#[serde(rename_all = "camelCase")]
pub struct MachineOSBuildStatus {
    /// Prepared, Building, Succeeded, Failed and Interrupted, of which one is true.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::build_conditions")]
    pub conditions: Vec<Condition>,
    /// Unset for a build that needed no Job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub builder: Option<Builder>,
    /// Other objects of this build.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::related_objects")]
    pub related_objects: Vec<ResourceReference>,
    /// When the build began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::write_once_time")]
    pub build_start: Option<Time>,
    /// When it ended, and at least a second after it began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::write_once_time")]
    pub build_end: Option<Time>,
    /// The finished image, by digest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::digest_spec")]
    pub digested_image_push_spec: Option<String>,
}

/// What runs a build's programs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("(self.imageBuilderType == 'Job') == has(self.job)")
    .message("job is required when imageBuilderType is Job, and forbidden otherwise"))]
#[serde(rename_all = "camelCase")]
pub struct Builder {
    /// `Job`.
    pub image_builder_type: String,
    /// The Job, which is deleted once the build has succeeded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<ResourceReference>,
}

/// The state of a build, which only moves forward in this order. The last three states are final.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum BuildState {
    /// The build has been created, and its work has not begun.
    Prepared,
    /// A Job is running, or the image is being assembled.
    Building,
    /// The image is in the registry.
    Succeeded,
    /// The build ended with an error.
    Failed,
    /// The build was stopped before it finished.
    Interrupted,
}

impl BuildState {
    /// Every state, in order.
    pub const ALL: [Self; 5] =
        [Self::Prepared, Self::Building, Self::Succeeded, Self::Failed, Self::Interrupted];

    /// The type of the condition that is true in this state.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Prepared => "Prepared",
            Self::Building => "Building",
            Self::Succeeded => "Succeeded",
            Self::Failed => "Failed",
            Self::Interrupted => "Interrupted",
        }
    }

    /// Whether the state is final.
    pub fn has_ended(self) -> bool {
        self > Self::Building
    }
}

impl MachineOSBuild {
    /// The build's state and the condition that shows it, once it has conditions.
    pub fn state_condition(&self) -> Option<(BuildState, &Condition)> {
        let conditions = &self.status.as_ref()?.conditions;
        BuildState::ALL.into_iter().rev().find_map(|state| {
            let shows = |c: &&Condition| c.type_ == state.as_str() && c.status == "True";
            Some((state, conditions.iter().find(shows)?))
        })
    }

    /// The build's state, once it has conditions.
    pub fn state(&self) -> Option<BuildState> {
        self.state_condition().map(|(state, _)| state)
    }

    /// The image, by digest, of a build that has succeeded.
    pub fn image(&self) -> Option<&str> {
        let image = self.status.as_ref()?.digested_image_push_spec.as_deref();
        if self.state() == Some(BuildState::Succeeded) { image } else { None }
    }
}
