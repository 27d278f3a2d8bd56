//! What `kubectl apply` makes of an object that exists.

use serde_json::Value;

use super::{Kind, Manifests};
use crate::finding::Report;

pub(super) const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

impl Manifests {
    /// These objects once `files` have been applied to them.
    pub(crate) fn after_applying(&self, files: &Self, report: &mut Report) -> Self {
        let mut result = self.clone();
        result.ignored.extend_from_slice(files.ignored());
        for file in files.known.values() {
            let mut applied = file.clone();
            if let Some(live) = self.get(file.kind(), file.name()) {
                let (live, written) = (live.value(), file.value());
                let merged = merge(&live, &last_applied(&live), &written);
                let as_written = merge(&Value::Null, &Value::Null, &written);
                if file.kind() == Kind::MachineConfig && merged["spec"] != as_written["spec"] {
                    let cause = "the cluster's object has fields that kubectl apply did not set, and they would stay";
                    report.warnings.push(file.finding("spec", cause));
                }
                applied.live = Some(merged);
            }
            result.insert(applied);
        }
        result
    }
}

/// The fields that an apply removes if the file no longer has them.
fn last_applied(live: &Value) -> Value {
    let metadata = &live["metadata"];
    if let Some(text) = metadata["annotations"][LAST_APPLIED].as_str() {
        return serde_json::from_str(text).unwrap_or_default();
    }
    let managers = metadata["managedFields"].as_array().into_iter().flatten();
    let applied = managers
        .filter(|manager| manager["operation"] == "Apply" && manager["subresource"].is_null());
    applied.fold(Value::Null, |all, manager| {
        merge(&all, &Value::Null, &field_names(&manager["fieldsV1"]))
    })
}

/// Turns a server-side field set, `{"f:spec": {"f:fips": {}}}`, into `{"spec": {"fips": {}}}`.
fn field_names(set: &Value) -> Value {
    let fields = set.as_object().into_iter().flatten();
    fields.filter_map(|(key, inner)| Some((key.strip_prefix("f:")?, field_names(inner)))).collect()
}

/// Objects merge by key; lists and scalars are replaced; a null removes.
fn merge(live: &Value, last: &Value, file: &Value) -> Value {
    let Value::Object(fields) = file else { return file.clone() };
    let others = live.as_object().into_iter().flatten();
    let kept = others.filter(|(key, _)| !fields.contains_key(*key) && last.get(key).is_none());
    let set = fields.iter().filter(|(_, value)| !value.is_null());
    kept.map(|(key, value)| (key, value.clone()))
        .chain(set.map(|(key, value)| (key, merge(&live[key], &last[key], value))))
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_was_applied_before_is_removed() {
        let live = json!({"spec": {"mine": 1, "theirs": 2, "list": [1, 2], "nulled": 3}});
        let file = json!({"spec": {"list": [3], "nulled": null}});
        for last in
            [json!({"spec": {"mine": 1}}), field_names(&json!({"f:spec": {".": {}, "f:mine": {}}}))]
        {
            assert_eq!(merge(&live, &last, &file), json!({"spec": {"theirs": 2, "list": [3]}}));
        }
    }
}
