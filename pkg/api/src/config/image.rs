use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Cluster-wide image settings. machinist stores them, but reads only the status.
#[derive(CustomResource, Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[kube(
    group = "config.openshift.io",
    version = "v1",
    kind = "Image",
    status = "ImageStatus",
    derive = "PartialEq",
    doc = "Says where the cluster's own image registry is. Only the one named `cluster` is read.",
    printcolumn(
        name = "Registry",
        type_ = "string",
        json_path = ".status.internalRegistryHostname"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[schemars(transform = crate::schema::unused_fields(&["additionalTrustedCA", "allowedRegistriesForImport", "externalRegistryHostnames", "imageStreamImportMode", "registrySources"]))]
pub struct ImageSpec {}

/// The addresses of the cluster's own registry, as published by whoever runs it.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct ImageStatus {
    /// The registry's `host[:port]` for clients inside the cluster.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub internal_registry_hostname: String,
    /// Each `host[:port]` at which clients outside the cluster reach it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub external_registry_hostnames: Vec<String>,
}
