//! MachineOSPolicy, of `machinist.dev/v1alpha1`.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{CustomResource, CustomResourceExt};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::os_build::schema;

/// The settings of a pool's images that OpenShift's kinds have no field for.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "machinist.dev",
    version = "v1alpha1",
    kind = "MachineOSPolicy",
    plural = "machineospolicies",
    status = "MachineOSPolicyStatus",
    shortname = "mosp",
    derive = "Default",
    derive = "PartialEq",
    doc = "Settings for the OS images of the MachineConfigPool that has the same name.",
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct MachineOSPolicySpec {
    /// Globs of the configured files and units that a build Job can read, such as `/etc/pki/**`. A
    /// change to one of them runs the Job again. If this is absent, the Job reads all of them; if
    /// it is empty, none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "path_globs")]
    pub job_inputs: Option<Vec<String>>,
    /// The architectures to build for, as the label `kubernetes.io/arch` names them. If this is
    /// absent, the image has all of the base's. A Job builds for one of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "architectures")]
    pub architectures: Option<Vec<String>>,
}

/// Whether the policy is in effect.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MachineOSPolicyStatus {
    /// Ready, Reconciling and Stalled.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::conditions")]
    pub conditions: Vec<Condition>,
    /// The generation that the conditions describe, or -1 until the controller has seen the policy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
}

/// A glob that is not in this form could match no configured path, so a Job would miss its input.
fn path_globs(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "array",
        "maxItems": 256,
        "x-kubernetes-list-type": "atomic",
        "items": {
            "type": "string",
            "maxLength": 1024,
            "x-kubernetes-validations": [
                {
                    "rule": "self.startsWith('/')",
                    "message": "must be an absolute path or glob, such as /etc/pki/**",
                },
                {
                    "rule": "!self.endsWith('/')",
                    "message": "must not end with a slash; for all that a directory holds, end with /**",
                },
                {
                    "rule": "!self.matches('//|/[.][.]?(/|$)')",
                    "message": "must not have an empty, '.' or '..' component",
                },
                {
                    "rule": "self == self.trim()",
                    "message": "must not begin or end with white space",
                },
            ],
        },
    })
}

fn architectures(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "array",
        "minItems": 1,
        "maxItems": 32,
        "x-kubernetes-list-type": "set",
        "items": {
            "type": "string",
            "maxLength": 32,
            "x-kubernetes-validations": [{
                "rule": "self.matches('^[a-z0-9]+$') && self != 'aarch64'",
                "message": "must be an architecture as images name it, such as amd64 or arm64",
            }],
        },
    })
}

pub(crate) fn crds() -> Vec<CustomResourceDefinition> {
    vec![MachineOSPolicy::crd()]
}
