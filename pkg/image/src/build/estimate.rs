//! What a config layer would hold, told without its base.

use machinist_layer::live::{self, Inventory};
use machinist_layer::{Inputs, Stage};

use super::Content;

/// See [`live::estimate`]. It sends no request.
pub fn estimate_inventory(content: &Content) -> Option<Inventory> {
    let Content { name, spec, .. } = content;
    let config = match &spec["config"] {
        serde_json::Value::Null => Default::default(),
        config => machinist_ignition::parse_value(config.clone()).ok()?.config,
    };
    let arguments: Option<Vec<String>> =
        serde_json::from_value(spec["kernelArguments"].clone()).ok()?;
    live::estimate(&Inputs {
        config: &config,
        kernel_arguments: &arguments.unwrap_or_default(),
        // Only the base's own kernel arguments depend on it.
        architecture: "",
        name,
        spec,
        stage: Stage::Incomplete,
        trust: None,
        allowed_secrets: None,
    })
}
