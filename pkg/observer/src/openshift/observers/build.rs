//! Defaults and overrides for application builds.

use machinist_api::config::{BuildDefaults, RawQuantity};
use machinist_quantity::Quantity;
use serde_json::json;

use super::controllers;
use crate::engine::Config;
use crate::openshift::framework::{Hold, Input, Sink};

pub(super) const PATHS: &[&str] = &[
    "build.buildDefaults.env",
    "build.buildDefaults.imageLabels",
    "build.buildDefaults.resources",
    "build.buildOverrides.forcePull",
    "build.buildOverrides.imageLabels",
    "build.buildOverrides.nodeSelector",
    "build.buildOverrides.tolerations",
];

pub(super) fn observe(Input { sources, sink, .. }: &Input) -> Result<Config, Hold> {
    if *sink == Sink::Resource
        && let Some(cluster) = sources.cluster_version.get()?
        && !cluster.has_capability(controllers::BUILD)
    {
        return Ok(Config::default());
    }
    let Some(build) = sources.build.get()? else { return Ok(Config::default()) };

    let mut spec = build.spec.clone();
    make_canonical(spec.build_defaults.get_or_insert_default())?;
    if let (Sink::ConfigMap, Some(overrides)) = (sink, &mut spec.build_overrides) {
        overrides.force_pull = None;
    }
    Ok(Config::default().with("build", json!(spec)))
}

/// Spells quantities, and fills in what is never left out, as a pass through Go's types does.
fn make_canonical(defaults: &mut BuildDefaults) -> Result<(), String> {
    let resources = defaults.resources.get_or_insert_default();
    for (list, amounts) in
        [("limits", &mut resources.limits), ("requests", &mut resources.requests)]
    {
        for (name, amount) in amounts {
            respell(amount, format_args!("resources.{list}.{name}"))?;
        }
    }
    for (index, variable) in defaults.env.iter_mut().enumerate() {
        if let Some(field) =
            variable.value_from.as_mut().and_then(|v| v.resource_field_ref.as_mut())
        {
            let divisor = field.divisor.get_or_insert(RawQuantity::Number(0.into()));
            respell(divisor, format_args!("env[{index}].valueFrom.resourceFieldRef.divisor"))?;
        }
    }
    Ok(())
}

fn respell(amount: &mut RawQuantity, field: std::fmt::Arguments) -> Result<(), String> {
    let parsed = match &*amount {
        RawQuantity::Number(number) => number.to_string().parse::<Quantity>(),
        RawQuantity::Text(text) => text.parse(),
    };
    let quantity = parsed
        .map_err(|error| format!(r#"Build "cluster": spec.buildDefaults.{field}: {error}"#))?;
    *amount = RawQuantity::Text(quantity.to_string());
    Ok(())
}
