//! A container's environment variable, serialised as Go does.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::RawQuantity;

/// As in a container's `env`.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct EnvVar {
    /// The variable's name.
    pub name: String,
    /// Its text.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub value: String,
    /// Where to get the text instead.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value_from: Option<EnvVarSource>,
}

/// Where a variable's text comes from.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct EnvVarSource {
    /// A field of the pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field_ref: Option<FieldRef>,
    /// A container's request or limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resource_field_ref: Option<ResourceFieldRef>,
    /// An entry of a ConfigMap.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config_map_key_ref: Option<KeyRef>,
    /// An entry of a Secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret_key_ref: Option<KeyRef>,
    /// An entry of a file in a volume.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file_key_ref: Option<FileKeyRef>,
}

/// A field of the pod.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FieldRef {
    /// The API version that the path is meant for.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub api_version: String,
    /// Such as `metadata.name`.
    pub field_path: String,
}

/// A container's request or limit.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ResourceFieldRef {
    /// The container; empty for the one with the variable.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub container_name: String,
    /// Such as `limits.cpu`.
    pub resource: String,
    /// The unit in which to express the amount.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub divisor: Option<RawQuantity>,
}

/// An entry of a ConfigMap or Secret.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct KeyRef {
    /// The object's name.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub name: String,
    /// The entry's key.
    pub key: String,
    /// Whether the object or the entry may be missing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub optional: Option<bool>,
}

/// An entry of a `KEY=value` file in a volume.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FileKeyRef {
    /// The volume's name in the pod.
    pub volume_name: String,
    /// The file, relative to the volume.
    pub path: String,
    /// The entry's key.
    pub key: String,
    /// Whether the file or the entry may be missing.
    #[serde(default)]
    pub optional: bool,
}
