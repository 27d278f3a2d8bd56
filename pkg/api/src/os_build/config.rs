use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{NameReference, ResourceReference, schema};

/// Asks for an OS image of a pool's configuration, and says where to push it.
// Build names hash this type's serialisation, which must stay the same as the Go original's.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "machineconfiguration.openshift.io",
    version = "v1",
    kind = "MachineOSConfig",
    status = "MachineOSConfigStatus",
    shortname = "mosc",
    derive = "PartialEq",
    doc = "Asks for an OS image of a pool's configuration, and says where to push it.",
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Image","type":"string","jsonPath":".status.currentImagePullSpec"}"#,
    printcolumn = r#"{"name":"Build","type":"string","priority":1,"jsonPath":".status.machineOSBuild.name"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    validation = Rule::new(
        "self.spec.machineConfigPool.name in [self.metadata.name, oldSelf.?spec.machineConfigPool.name.orValue(self.metadata.name)]"
    )
    .optional_old_self(true)
    .message("MachineOSConfig name must match the referenced MachineConfigPool name; can only have one MachineOSConfig per MachineConfigPool")
)]
#[serde(rename_all = "camelCase")]
pub struct MachineOSConfigSpec {
    /// The pool to build for. It has the same name as this object.
    pub machine_config_pool: NameReference,
    /// How programs run, for a build that needs any.
    pub image_builder: ImageBuilder,
    /// The Secret, in the manager's namespace, with credentials for the base image.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base_image_pull_secret: Option<NameReference>,
    /// The Secret, in the manager's namespace, with credentials for `renderedImagePushSpec`.
    pub rendered_image_push_secret: NameReference,
    /// Where images go, as `host[:port]/path[:tag]`. Each build's name replaces the tag.
    #[schemars(schema_with = "schema::push_spec")]
    pub rendered_image_push_spec: String,
    /// Further build steps, at most one entry per architecture.
    #[serde(default)]
    #[schemars(schema_with = "schema::containerfiles", skip_serializing_if = "Option::is_none")]
    pub container_file: Option<Vec<Containerfile>>,
}

/// Chooses the builder.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ImageBuilder {
    /// Always `Job`.
    pub image_builder_type: ImageBuilderType,
}

/// A kind of builder.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs, reason = "comments on variants would change the derived schema")]
pub enum ImageBuilderType {
    #[default]
    Job,
}

/// Build steps for one architecture.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Containerfile {
    /// `NoArch` serves every architecture that has no entry of its own.
    #[serde(default)]
    pub containerfile_arch: ContainerfileArch,
    /// Instructions that follow the stage `configs`, usually from `FROM configs AS final` on.
    #[schemars(length(max = 4096))]
    pub content: String,
}

/// The architecture that a Containerfile is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
#[allow(missing_docs, reason = "comments on variants would change the derived schema")]
pub enum ContainerfileArch {
    Amd64,
    Arm64,
    Ppc64le,
    S390x,
    #[default]
    #[serde(rename = "NoArch")]
    NoArch,
}

impl ContainerfileArch {
    /// The name that nodes and images use for it, or `None` for `NoArch`.
    pub fn architecture(self) -> Option<&'static str> {
        match self {
            Self::Amd64 => Some("amd64"),
            Self::Arm64 => Some("arm64"),
            Self::Ppc64le => Some("ppc64le"),
            Self::S390x => Some("s390x"),
            Self::NoArch => None,
        }
    }
}

/// The pool's latest good image.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MachineOSConfigStatus {
    /// `Ready` says whether the image matches the present configuration, and if not, why.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::conditions")]
    pub conditions: Vec<Condition>,
    /// The generation for which a build was last started or adopted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::observed_generation")]
    pub observed_generation: Option<i64>,
    /// The image, by digest. It keeps its value while a newer build runs or fails.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::digest_spec")]
    pub current_image_pull_spec: Option<String>,
    /// The build that made that image.
    #[serde(rename = "machineOSBuild", default, skip_serializing_if = "Option::is_none")]
    pub machine_os_build: Option<ResourceReference>,
}

impl MachineOSConfig {
    /// The latest good image, by digest.
    pub fn image(&self) -> Option<&str> {
        self.status.as_ref()?.current_image_pull_spec.as_deref()
    }
}
