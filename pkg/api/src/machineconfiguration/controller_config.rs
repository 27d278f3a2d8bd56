use k8s_openapi::ByteString;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Condition;

const UNUSED_FIELDS: [&str; 16] = [
    "cloudProviderCAData",
    "cloudProviderConfig",
    "clusterDNSIP",
    "dns",
    "etcdDiscoveryDomain",
    "images",
    "infra",
    "internalRegistryPullSecret",
    "ipFamilies",
    "kubeAPIServerServingCAData",
    "network",
    "networkType",
    "osImageURL",
    "platform",
    "pullSecret",
    "releaseImage",
];

/// Defaults for all pools. Every field is optional.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "machineconfiguration.openshift.io",
    version = "v1",
    kind = "ControllerConfig",
    doc = "Defaults for rendering and building. Only the one named machine-config-controller is read.",
    status = "ControllerConfigStatus",
    derive = "Default",
    derive = "PartialEq",
    printcolumn = r#"{"name":"BaseImage","type":"string","jsonPath":".spec.baseOSContainerImage"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(default, rename_all = "camelCase")]
#[schemars(transform = crate::schema::unused_fields(&UNUSED_FIELDS))]
pub struct ControllerConfigSpec {
    /// PEM certificates for images to trust.
    #[schemars(with = "Option<String>", extend("format" = "byte"))]
    pub additional_trust_bundle: Option<ByteString>,
    /// The base image of pools whose MachineConfigs name none.
    #[serde(rename = "baseOSContainerImage")]
    pub base_os_container_image: String,
    /// The extensions image of pools whose MachineConfigs name none.
    #[serde(rename = "baseOSExtensionsContainerImage")]
    pub base_os_extensions_container_image: String,
    /// Certificate authorities of the cluster's own registries.
    pub image_registry_bundle_data: Vec<RegistryBundle>,
    /// Certificate authorities of other registries.
    pub image_registry_bundle_user_data: Vec<RegistryBundle>,
    /// The proxy for builds and registry calls.
    pub proxy: Option<Proxy>,
    /// The cluster's root certificate authority, as PEM.
    #[serde(rename = "rootCAData", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "String", extend("format" = "byte"))]
    pub root_ca_data: Option<ByteString>,
}

impl ControllerConfig {
    /// The name of the one ControllerConfig that is read.
    pub const NAME: &str = "machine-config-controller";
}

impl ControllerConfigSpec {
    /// The PEM bundles to trust for registries. Each comes with the `HOST[:PORT]` that it applies
    /// to, or with `None` if it applies to all.
    pub fn registry_authorities(&self) -> impl Iterator<Item = (Option<String>, &[u8])> {
        let general = [&self.root_ca_data, &self.additional_trust_bundle].into_iter().flatten();
        let by_host =
            self.image_registry_bundle_data.iter().chain(&self.image_registry_bundle_user_data);
        general
            .map(|pem| (None, &pem.0[..]))
            .chain(by_host.map(|bundle| (Some(bundle.file.replace("..", ":")), &bundle.data.0[..])))
            .filter(|(_, pem)| !pem.trim_ascii().is_empty())
    }
}

/// The certificate authorities of one registry.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct RegistryBundle {
    /// PEM certificates.
    #[schemars(with = "String", extend("format" = "byte"))]
    pub data: ByteString,
    /// The registry's host, with ".." in place of the colon before a port.
    pub file: String,
}

/// HTTP proxy settings.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Proxy {
    /// The proxy for http URLs.
    pub http_proxy: String,
    /// The proxy for https URLs.
    pub https_proxy: String,
    /// Hosts and networks to reach directly, separated by commas.
    pub no_proxy: String,
}

/// The progress of OpenShift's template controller. If this is set, rendering waits for it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct ControllerConfigStatus {
    /// Whether that controller is running, has completed or is failing.
    pub conditions: Vec<Condition>,
    /// The generation that the conditions describe.
    pub observed_generation: i64,
}
