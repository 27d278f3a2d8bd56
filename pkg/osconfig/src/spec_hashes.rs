//! The hashes by which an image's provenance names its MachineConfigs.

use std::collections::BTreeMap;

use kube::ResourceExt;
use machinist_api::machineconfiguration::MachineConfig;
use serde_json::json;

use crate::build_names::sha256;

/// The SHA-256 of each MachineConfig's spec, as compact JSON with sorted keys, by name.
pub fn spec_hashes<'a>(
    machine_configs: impl IntoIterator<Item = &'a MachineConfig>,
) -> BTreeMap<String, String> {
    let hash = |config: &MachineConfig| {
        let mut spec = json!(config.spec);
        spec.sort_all_objects();
        (config.name_any(), sha256(spec.to_string()))
    };
    machine_configs.into_iter().map(hash).collect()
}
