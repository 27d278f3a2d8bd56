//! MachineConfigs, the pools that select them, and the ControllerConfig that holds defaults.

mod controller_config;
mod machine_config;
mod pool;
mod raw_config;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps, JSONSchemaPropsOrArray,
};
use kube::CustomResourceExt;
use serde::{Deserialize, Deserializer};

pub use controller_config::{
    ControllerConfig, ControllerConfigSpec, ControllerConfigStatus, Proxy, RegistryBundle,
};
pub use machine_config::{MachineConfig, MachineConfigSpec, MachineConfigStatus};
pub use pool::{
    Condition, Configuration, MachineConfigPool, MachineConfigPoolSpec, MachineConfigPoolStatus,
    OsImageStream, Source,
};
pub use raw_config::RawConfig;

/// The label by which pools usually select MachineConfigs.
pub const ROLE_LABEL: &str = "machineconfiguration.openshift.io/role";
/// Marks a MachineConfig that a controller wrote, and holds that controller's version.
pub const GENERATED_BY_ANNOTATION: &str =
    "machineconfiguration.openshift.io/generated-by-controller-version";
/// The release version, copied from the ControllerConfig to each rendered MachineConfig.
pub const RELEASE_VERSION_ANNOTATION: &str =
    "machineconfiguration.openshift.io/release-image-version";
/// `"true"` on a rendered MachineConfig whose `osImageURL` is not the default one.
pub const OS_IMAGE_OVERRIDDEN_ANNOTATION: &str =
    "machineconfiguration.openshift.io/os-image-url-overridden";
/// The pool condition that says whether the last render failed.
pub const RENDER_DEGRADED: &str = "RenderDegraded";
/// The pool condition that lists the Ignition keys that were ignored. Absent if there are none.
pub const RENDER_WARNING: &str = "RenderWarning";
/// The pool condition that says whether the render is up to date. Only a pool whose nodes the
/// rollout controller updates has it, since `Ready` then describes the nodes.
pub const RENDERED: &str = "Rendered";
/// The reason of a pool that is stalled because it cannot be rendered.
pub const RENDER_FAILED: &str = "RenderFailed";
/// The pool condition that is true while every node runs the image of all that is declared.
pub const UPDATED: &str = "Updated";
/// The pool condition that is true while nodes are on their way to an image.
pub const UPDATING: &str = "Updating";
/// The pool condition that is true while a node's update has failed.
pub const NODE_DEGRADED: &str = "NodeDegraded";
/// The pool condition that is true while its render, its build or its rollout has failed.
pub const DEGRADED: &str = "Degraded";
/// The pool condition that names the nodes that machinist cannot update. Absent if there are none.
pub const NODES_LEFT_ALONE: &str = "NodesLeftAlone";
/// The pool conditions that the rollout controller alone writes.
pub const ROLLOUT_CONDITIONS: [&str; 5] =
    [UPDATED, UPDATING, NODE_DEGRADED, DEGRADED, NODES_LEFT_ALONE];

pub(crate) fn crds() -> Vec<CustomResourceDefinition> {
    let mut crds = vec![MachineConfig::crd(), MachineConfigPool::crd(), ControllerConfig::crd()];
    crds.iter_mut().flat_map(crate::schema::roots).for_each(remove_defaults);
    crds
}

/// Removes serde's defaults from a schema. They are only for reading absent fields, and would make
/// the API server write those fields into users' objects.
fn remove_defaults(schema: &mut JSONSchemaProps) {
    schema.default = None;
    schema.properties.iter_mut().flat_map(|fields| fields.values_mut()).for_each(remove_defaults);
    if let Some(JSONSchemaPropsOrArray::Schema(item)) = &mut schema.items {
        remove_defaults(item);
    }
}

/// Reads `null` as Go does: like an absent field.
fn or_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

#[cfg(test)]
mod tests;
