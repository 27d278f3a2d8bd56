//! The objects from which tables of cases begin, as JSON that a case edits.

use k8s_openapi::jiff::Timestamp;
use machinist_api::keys;
use serde_json::{Value, from_value, json};

use crate::pool::Pool;

pub(crate) const LONG_AGO: &str = "2026-01-01T00:00:00Z";
pub(crate) const NOW: &str = "2026-01-01T12:00:00Z";
pub(crate) const LATER: &str = "2026-01-02T00:00:00Z";

pub(crate) fn now() -> Timestamp {
    NOW.parse().unwrap()
}

pub(crate) fn merged(parts: &[&Value]) -> Value {
    let mut all = json!({});
    parts.iter().for_each(|part| json_patch::merge(&mut all, part));
    all
}

pub(crate) fn image(digest: &str) -> Value {
    json!({"reference": format!("os@sha256:{digest}")})
}

/// A `node` and its `object`, staged for the image `new` and running `old`.
pub(crate) fn staged(name: &str, pool: &str) -> Value {
    let ready =
        json!({"conditions": [{"type": "Ready", "status": "True"}], "nodeInfo": {"bootID": "1"}});
    let metadata =
        json!({"name": name, "uid": "u", "labels": {"role": pool}, "creationTimestamp": NOW});
    json!({
        "node": {"metadata": metadata, "status": ready},
        "object": {
            "metadata": metadata,
            "spec": {
                "pool": pool, "step": "Staged", "since": NOW, "target": image("new"), "previous": image("old"),
                "request": {"id": "1", "action": "Prepare"},
            },
            "status": {
                "bootID": "1", "booted": image("old"),
                "attempt": {"id": "1", "action": "Prepare", "state": "Succeeded"},
            },
        },
    })
}

/// A pool whose target is `new`. `edits` may have the specs `pool` and `rollout`, and a `record`.
pub(crate) fn pool(name: &str, edits: &Value) -> Pool {
    let selector = json!({"nodeSelector": {"matchLabels": {"role": name}}});
    let base = json!({"pool": selector, "rollout": {}, "record": {"target": image("new")}});
    let all = merged(&[&base, edits]);
    let metadata = json!({"name": name, "annotations": {keys::ROLLOUT: all["record"].to_string()}});
    let pool = from_value(json!({"metadata": metadata, "spec": all["pool"]})).unwrap();
    let policy = from_value(json!({"metadata": {}, "spec": {"rollout": all["rollout"]}})).unwrap();
    Pool::new(&pool, Some(&policy), now())
}
