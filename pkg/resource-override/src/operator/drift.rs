//! Compares a stored object with a manifest, which names only the fields that the operator owns.
//!
//! In a manifest, `null` means that the field must be absent. A map keeps the keys that others
//! add, unless it is one of [`WHOLE`]. A list has exactly the manifest's items; those with a
//! `name` keep what others, and the server's defaults, add to them.

use serde_json::{Map, Value};

/// Maps whose meaning an added key would change.
const WHOLE: [&str; 13] = [
    "affinity",
    "capabilities",
    "clientConfig",
    "data",
    "livenessProbe",
    "matchConstraints",
    "namespaceSelector",
    "nodeSelector",
    "objectSelector",
    "readinessProbe",
    "roleRef",
    "seccompProfile",
    "selector",
];

/// `stored`, made to agree with `manifest`.
pub(super) fn repaired(stored: &Value, manifest: &Value) -> Value {
    match manifest {
        Value::Object(fields) => {
            let mut result = stored.as_object().cloned().unwrap_or_default();
            for (key, wanted) in fields {
                let is_whole = WHOLE.contains(&key.as_str());
                let value = if is_whole { wanted.clone() } else { repaired(&stored[key], wanted) };
                // The server stores no empty list, and no map emptied of labels or annotations.
                let is_empty = match &value {
                    Value::Object(fields) => fields.is_empty() && !is_whole && stored[key] != value,
                    Value::Array(items) => items.is_empty(),
                    other => other.is_null(),
                };
                if is_empty {
                    result.remove(key)
                } else {
                    result.insert(key.clone(), value)
                };
            }
            result.into()
        }
        Value::Array(items) => {
            let repaired_item = |item: &Value| match item.get("name") {
                Some(name) => {
                    let namesake = stored
                        .as_array()
                        .into_iter()
                        .flatten()
                        .find(|stored| stored["name"] == *name);
                    repaired(namesake.unwrap_or(&Value::Null), item)
                }
                None => item.clone(),
            };
            items.iter().map(repaired_item).collect()
        }
        _ => manifest.clone(),
    }
}

/// The JSON merge patch that turns `from` into `to`.
pub(super) fn merge_patch(from: &Value, to: &Value) -> Value {
    let (Value::Object(from), Value::Object(to)) = (from, to) else { return to.clone() };
    let removed =
        from.keys().filter(|key| !to.contains_key(*key)).map(|key| (key.clone(), Value::Null));
    let changed = to.iter().filter(|(key, value)| from.get(*key) != Some(value));
    let changed = changed.map(|(key, value)| {
        (key.clone(), merge_patch(from.get(key).unwrap_or(&Value::Null), value))
    });
    removed.chain(changed).collect::<Map<_, _>>().into()
}

/// Whether the server would refuse the change, so that the object must be made anew.
pub(super) fn needs_replacing(stored: &Value, repaired: &Value) -> bool {
    let differs = |pointer: &&str| stored.pointer(pointer) != repaired.pointer(pointer);
    [
        "/immutable",
        "/type",
        "/roleRef",
        "/spec/selector/matchLabels",
        "/spec/selector/matchExpressions",
    ]
    .iter()
    .any(differs)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn owned_fields_are_restored_and_others_kept() {
        let manifest = json!({
            "labels": {"ours": "1"}, "annotations": {"legacy": null}, "nodeSelector": {"a": "b"},
            "objectSelector": {}, "tolerations": [{"key": "k"}], "volumes": [],
            "containers": [{"name": "main", "image": "new", "command": null}],
        });
        let stored = json!({
            "labels": {"theirs": "2"}, "annotations": {"legacy": "x"}, "nodeSelector": {"a": "b", "c": "d"},
            "objectSelector": {"matchLabels": {}}, "tolerations": [{"key": "k", "value": "v"}], "volumes": [1],
            "containers": [{"name": "stray"}, {"name": "main", "image": "old", "command": ["sh"], "default": 1}],
            "status": 3,
        });
        let expected = json!({
            "labels": {"ours": "1", "theirs": "2"}, "nodeSelector": {"a": "b"},
            "objectSelector": {}, "tolerations": [{"key": "k"}],
            "containers": [{"name": "main", "image": "new", "default": 1}],
            "status": 3,
        });
        assert_eq!(repaired(&stored, &manifest), expected);
        assert_eq!(repaired(&expected, &manifest), expected);

        let mut patched = stored.clone();
        let patch = merge_patch(&stored, &expected);
        json_patch::merge(&mut patched, &patch);
        assert_eq!(patched, expected);
        assert_eq!(patch.get("status"), None);
    }
}
