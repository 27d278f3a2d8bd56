//! MachineOSPolicy, of `machinist.dev/v1alpha1`.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{CustomResource, CustomResourceExt};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::conditions;
use crate::os_build::schema;
use crate::period::Period;
use crate::rollout::RolloutPolicy;

/// The condition of a policy with a pin. It is true once the pinned image has passed its checks.
pub const PINNED: &str = "Pinned";
/// The reason of a true [`PINNED`], unless something keeps the image from the nodes.
pub const PIN_IN_EFFECT: &str = "ImageConfirmed";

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
    printcolumn = r#"{"name":"Pinned","type":"string","jsonPath":".status.conditions[?(@.type==\"Pinned\")].status"}"#,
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
    /// Globs of the configured files and units that may hold a private key or a login.
    /// Anyone who can pull the image can read those, so a build refuses any other that does.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "path_globs")]
    pub secrets_in_image: Vec<String>,
    /// The architectures to build for, as the label `kubernetes.io/arch` names them. If this is
    /// absent, the image has all of the base's. A Job builds for one of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "architectures")]
    pub architectures: Option<Vec<String>>,
    /// How the base image is updated and verified.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base: Option<BasePolicy>,
    /// If this is present, every image is signed before its digest is published.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signing: Option<SigningPolicy>,
    /// The image that nodes get, whatever is built, as `host[:port]/path@sha256:<hex>`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "schema::digest_spec")]
    pub pin: Option<String>,
    /// If this is present, and the rollout controller runs, machinist updates the pool's nodes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollout: Option<RolloutPolicy>,
}

impl MachineOSPolicy {
    /// The condition [`PINNED`], if it describes the present spec.
    pub fn pin_condition(&self) -> Option<&Condition> {
        let condition = conditions::find(&self.status.as_ref()?.conditions, PINNED)?;
        (condition.observed_generation == self.metadata.generation).then_some(condition)
    }
}

impl MachineOSPolicySpec {
    /// `base.follow`.
    pub fn follow(&self) -> Option<&FollowPolicy> {
        self.base.as_ref()?.follow.as_ref()
    }

    /// `base.publicKeys`, which is empty if the base is not verified.
    pub fn base_public_keys(&self) -> &[String] {
        self.base.as_ref().and_then(|base| base.public_keys.as_deref()).unwrap_or_default()
    }
}

/// How the base image is updated and verified.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BasePolicy {
    /// If this is present, the pool is built again when the base's tag names a newer digest. If it
    /// is absent, a newer digest is only reported.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub follow: Option<FollowPolicy>,
    /// Public keys in PEM form. A base that none of them has signed is never built on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "public_keys")]
    pub public_keys: Option<Vec<String>>,
}

/// When a newer digest of the base's tag is adopted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FollowPolicy {
    /// How often the registry is asked for the tag's digest. The default is 1h, and the lowest
    /// value is 1s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "Period::positive_schema")]
    pub interval: Option<Period>,
    /// How long a digest waits, from when machinist first saw it, before it is adopted. The default
    /// is 0s.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "Period::schema")]
    pub minimum_age: Option<Period>,
}

/// How images are signed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SigningPolicy {
    /// The Secret, in the manager's namespace, whose `*.key` entries are the private keys.
    #[schemars(schema_with = "schema::object_name")]
    pub secret_name: String,
    /// Whether the image holds the public keys, and a policy that makes nodes require them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub trust: bool,
}

/// Whether the policy is in effect.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MachineOSPolicyStatus {
    /// Ready, Reconciling and Stalled and, if there is a pin, Pinned.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "schema::conditions")]
    pub conditions: Vec<Condition>,
    /// The generation that the conditions describe, or -1 until the controller has seen the policy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
}

fn path_globs(_: &mut SchemaGenerator) -> Schema {
    let message = "must be an absolute path or glob, such as /etc/pki/**";
    json_schema!({
        "type": "array",
        "maxItems": 256,
        "x-kubernetes-list-type": "atomic",
        "items": path_glob("self.startsWith('/')", message),
    })
}

/// A glob whose start passes `rule`. A glob in any other form could match no configured path.
pub(crate) fn path_glob(rule: &str, message: &str) -> Schema {
    json_schema!({
        "type": "string",
        "maxLength": 1024,
        "x-kubernetes-validations": [
            {"rule": rule, "message": message},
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

/// An empty list is refused, because it could mean to trust every base or none.
fn public_keys(_: &mut SchemaGenerator) -> Schema {
    json_schema!({
        "type": "array",
        "minItems": 1,
        "maxItems": 16,
        "x-kubernetes-list-type": "atomic",
        "items": {
            "type": "string",
            "minLength": 1,
            "maxLength": 8192,
            "x-kubernetes-validations": [{
                "rule": "!self.contains('PRIVATE KEY')",
                "message": "must be a public key, such as cosign.pub holds, and not a private one",
            }],
        },
    })
}

pub(crate) fn crds() -> Vec<CustomResourceDefinition> {
    vec![MachineOSPolicy::crd()]
}
