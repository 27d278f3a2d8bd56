//! Putting a control plane back as it started.
//!
//! This works on etcd directly. The API server sees ordinary deletions, but no finalizer, webhook
//! or policy that a test left behind can hold them up, and no kind can be overlooked.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::http::{fetch, http_client};

const CRDS: &str = "/registry/apiextensions.k8s.io/";

/// What the control plane keeps about itself, some of it written after it became ready.
const ITS_OWN: [&str; 8] = [
    "/registry/apiregistration.k8s.io/",
    "/registry/configmaps/kube-system/",
    "/registry/flowschemas/",
    "/registry/leases/kube-system/apiserver-",
    "/registry/namespaces/default",
    "/registry/namespaces/kube-",
    "/registry/prioritylevelconfigurations/",
    "/registry/ranges/",
];

/// The keys of a control plane that no test has used.
#[derive(Deserialize, Serialize)]
pub(super) struct Snapshot(BTreeMap<String, StoredKey>);

/// A key and its value in base64, as etcd's JSON gateway returns them.
#[derive(Deserialize, Serialize)]
struct StoredKey {
    key: String,
    mod_revision: String,
}

impl Snapshot {
    pub(super) async fn take(etcd_url: &str) -> Self {
        let everything = json!({
            "key": BASE64_STANDARD.encode("/registry/"),
            "range_end": BASE64_STANDARD.encode("/registry0"),
            "keys_only": true,
        });
        let mut reply = call(&http_client(None), etcd_url, "range", &everything).await;
        let records: Vec<StoredKey> =
            serde_json::from_value(reply["kvs"].take()).expect("keys from etcd");
        let name = |record: &StoredKey| {
            String::from_utf8(BASE64_STANDARD.decode(&record.key).unwrap()).unwrap()
        };
        Self(records.into_iter().map(|record| (name(&record), record)).collect())
    }

    /// Deletes everything that is newer than the snapshot. Returns false if the snapshot cannot be
    /// restored, because a test changed or removed one of its CRDs.
    pub(super) async fn restore(&self, etcd_url: &str) -> bool {
        let now = Self::take(etcd_url).await.0;
        let mut crds = self.0.iter().filter(|(key, _)| key.starts_with(CRDS));
        if crds.any(|(key, then)| {
            now.get(key).is_none_or(|record| record.mod_revision != then.mod_revision)
        }) {
            return false;
        }

        let is_new = |key: &str| {
            !self.0.contains_key(key) && !ITS_OWN.iter().any(|prefix| key.starts_with(prefix))
        };
        let mut added: Vec<_> = now.iter().filter(|(key, _)| is_new(key)).collect();
        // Objects go before their CRD, so that its cache is empty when it stops.
        added.sort_by_key(|(key, _)| key.starts_with(CRDS));
        let http = http_client(None);
        // One at a time: the API server expects each revision to change one object.
        for (_, record) in added {
            call(&http, etcd_url, "deleterange", &json!({"key": record.key})).await;
        }
        true
    }
}

/// Writes an object under its key. The API server reads JSON for built-in kinds too.
pub(super) async fn put(etcd_url: &str, key: &str, object: &Value) {
    let [key, value] = [key, &object.to_string()].map(|text| BASE64_STANDARD.encode(text));
    call(&http_client(None), etcd_url, "put", &json!({"key": key, "value": value})).await;
}

async fn call(http: &reqwest::Client, etcd_url: &str, method: &str, request: &Value) -> Value {
    let reply = fetch(http.post(format!("{etcd_url}/v3/kv/{method}")).json(request)).await;
    serde_json::from_str(&reply.expect("an answer from etcd")).expect("JSON from etcd")
}
