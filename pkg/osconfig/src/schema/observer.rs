//! The rules of a ConfigObserver that span several fields, whose CEL is beyond [`rules`](super::rules).

use serde_json::Value;

/// Whether each rule of the CRD's `spec` holds, in the CRD's order.
pub(super) fn rules_hold(spec: &Value) -> [bool; 5] {
    let [sources, values, roll_on, roll] = ["sources", "values", "rollOn", "roll"]
        .map(|list| spec[list].as_array().map_or(&[][..], Vec::as_slice));
    let source = |name: &Value| sources.iter().find(|source| source["name"] == *name);
    let is_secret = |source: &Value| source["apiVersion"] == "v1" && source["kind"] == "Secret";
    [
        values.iter().all(|value| source(&value["from"]).is_some()),
        !values.iter().filter_map(|value| source(&value["from"])).any(is_secret),
        values.is_empty() || !spec["configMap"].is_null(),
        roll_on.iter().all(|name| source(name).is_some()),
        roll_on.is_empty() || !roll.is_empty(),
    ]
}
