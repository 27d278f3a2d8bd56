use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::api::ObjectMeta;
use kube::{CustomResource, CustomResourceExt, Resource};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::ser::SerializeStruct;
use serde::{Deserialize, Serialize, Serializer};

use super::{RawConfig, or_default};

/// One piece of a machine's configuration, or all of a pool's pieces merged.
// Written by hand, because the derived type, `Definition`, requires a spec.
#[derive(Resource, Clone, Debug, Default, PartialEq, Deserialize)]
#[resource(inherit = Definition)]
pub struct MachineConfig {
    /// The name, labels and annotations.
    pub metadata: ObjectMeta,
    /// The configuration.
    #[serde(default, deserialize_with = "or_default")]
    pub spec: MachineConfigSpec,
    /// `None` under OpenShift's CRD, which has no status. It is never serialised.
    #[serde(default, deserialize_with = "crate::autoscaling::or_default")]
    pub status: Option<MachineConfigStatus>,
}

impl MachineConfig {
    /// A MachineConfig with no metadata but its name.
    pub fn new(name: &str, spec: MachineConfigSpec) -> Self {
        let metadata = ObjectMeta { name: Some(name.to_owned()), ..Default::default() };
        Self { metadata, spec, status: None }
    }

    pub(super) fn crd() -> CustomResourceDefinition {
        let mut crd = Definition::crd();
        crate::schema::roots(&mut crd).for_each(|schema| schema.required = None);
        crd
    }
}

impl Serialize for MachineConfig {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_struct("MachineConfig", 4)?;
        object.serialize_field("apiVersion", &Self::api_version(&()))?;
        object.serialize_field("kind", &Self::kind(&()))?;
        object.serialize_field("metadata", &self.metadata)?;
        object.serialize_field("spec", &self.spec)?;
        object.end()
    }
}

/// What the machines should have.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "machineconfiguration.openshift.io",
    version = "v1",
    kind = "MachineConfig",
    shortname = "mc",
    doc = "Files, units, keys and kernel settings for the machines of the pools that select it.",
    root = "Definition",
    status = "MachineConfigStatus",
    printcolumn = r#"{"name":"GeneratedByController","type":"string","jsonPath":".metadata.annotations.machineconfiguration\\.openshift\\.io/generated-by-controller-version"}"#,
    printcolumn = r#"{"name":"IgnitionVersion","type":"string","jsonPath":".spec.config.ignition.version"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(default, rename_all = "camelCase")]
pub struct MachineConfigSpec {
    /// The image that holds the extensions' packages. The last one set in a pool wins.
    #[serde(rename = "baseOSExtensionsContainerImage", deserialize_with = "or_default")]
    pub base_os_extensions_container_image: String,
    /// An Ignition config, of version 2.2.0 or 3.0.0 to 3.6.0.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_object")]
    pub config: Option<RawConfig>,
    /// Named sets of packages to install.
    #[serde(deserialize_with = "or_default")]
    pub extensions: Vec<String>,
    /// Whether machines run in FIPS mode. It cannot change after a pool's first render.
    #[serde(deserialize_with = "or_default")]
    pub fips: bool,
    /// Arguments to add to the kernel's command line.
    #[serde(deserialize_with = "or_default")]
    #[schemars(with = "Option<Vec<String>>")]
    pub kernel_arguments: Vec<String>,
    /// The kernel to run: default, realtime or 64k-pages.
    #[serde(deserialize_with = "or_default")]
    pub kernel_type: String,
    /// The base OS image. The last one set in a pool wins.
    #[serde(rename = "osImageURL", deserialize_with = "or_default")]
    pub os_image_url: String,
}

/// Whether the pools that select a MachineConfig have rendered it. Unset on a render.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct MachineConfigStatus {
    /// Ready, Reconciling and Stalled.
    #[schemars(schema_with = "crate::os_build::schema::conditions")]
    pub conditions: Vec<Condition>,
    /// The generation that the conditions describe, or -1 until the controller has seen the object.
    pub observed_generation: i64,
}

fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}
