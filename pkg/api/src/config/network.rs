use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps,
};
use kube::{CustomResource, CustomResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Cluster-wide network settings.
#[derive(CustomResource, Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[kube(
    group = "config.openshift.io",
    version = "v1",
    kind = "Network",
    derive = "PartialEq",
    doc = "Says which external addresses Services get. Only the one named `cluster` is read.",
    printcolumn(
        name = "External IPs",
        type_ = "string",
        json_path = ".spec.externalIP.autoAssignCIDRs"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[schemars(transform = crate::schema::unused_fields(&["clusterNetwork", "networkDiagnostics", "networkType", "serviceNetwork", "serviceNodePortRange"]))]
pub struct NetworkSpec {
    /// How Services get external addresses.
    #[serde(rename = "externalIP", skip_serializing_if = "Option::is_none")]
    pub external_ip: Option<ExternalIp>,
}

/// How Services get external addresses.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, PartialEq, Serialize)]
#[schemars(transform = crate::schema::unused_fields(&["policy"]))]
pub struct ExternalIp {
    /// The range to assign from, such as `192.0.2.0/24`. More than one is reported as an error.
    #[serde(rename = "autoAssignCIDRs", default, skip_serializing_if = "Vec::is_empty")]
    pub auto_assign_cidrs: Vec<String>,
}

/// A Network has a status but no status subresource, which the derive cannot express.
pub(super) fn crd() -> CustomResourceDefinition {
    let status = JSONSchemaProps {
        description: Some("Stored and ignored.".into()),
        type_: Some("object".into()),
        x_kubernetes_preserve_unknown_fields: Some(true),
        ..JSONSchemaProps::default()
    };
    let mut crd = Network::crd();
    for root in crate::schema::roots(&mut crd) {
        root.properties.get_or_insert_default().insert("status".into(), status.clone());
    }
    crd
}
