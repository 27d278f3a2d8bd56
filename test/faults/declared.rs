//! A ConfigObserver, with a source to copy from and a Secret to roll on.

use machinist_harness::Api;
use serde_json::{Value, json};

use crate::observer::text_of;

const NAME: &str = "app";

/// The objects that the observer needs.
pub(crate) async fn prepare(api: &Api) {
    let object = |version, kind, name| json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}});
    api.create(object("v1", "ServiceAccount", NAME)).await;
    let mut binding = object("rbac.authorization.k8s.io/v1", "RoleBinding", NAME);
    binding["roleRef"] = json!({"kind": "ClusterRole", "name": "cluster-admin"});
    binding["subjects"] = json!([{"kind": "ServiceAccount", "name": NAME}]);
    api.create(binding).await;

    let mut sink = object("v1", "ConfigMap", NAME);
    sink["data"] = json!({"config.yaml": "mine: kept\n"});
    api.create(sink).await;
    let mut deployment = object("apps/v1", "Deployment", NAME);
    let (labels, containers) = (json!({"app": NAME}), json!([{"name": NAME, "image": NAME}]));
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": containers}});
    deployment["spec"] = json!({"selector": {"matchLabels": labels}, "template": template});
    api.create(deployment).await;
    set_setting(api, "one").await;
    set_password(api, "one").await;
}

pub(crate) async fn set_setting(api: &Api, value: &str) {
    let (metadata, data) = (json!({"name": "settings"}), json!({"value": value}));
    api.apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}))
        .await;
}

pub(crate) async fn set_password(api: &Api, password: &str) {
    let (metadata, data) = (json!({"name": "login"}), json!({"password": password}));
    api.apply(
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}),
    )
    .await;
}

/// Creates or edits the observer, so that the setting goes to `path`.
pub(crate) async fn declare(api: &Api, path: &str) {
    let source =
        |name, kind| json!({"name": name, "apiVersion": "v1", "kind": kind, "objectName": name});
    api.apply(json!({
        "apiVersion": "machinist.dev/v1alpha1", "kind": "ConfigObserver", "metadata": {"name": NAME},
        "spec": {
            "serviceAccountName": NAME,
            "sources": [source("settings", "ConfigMap"), source("login", "Secret")],
            "configMap": {"name": NAME, "key": "config.yaml"},
            "values": [{"path": path, "from": "settings", "jsonPath": ".data.value"}],
            "rollOn": ["login"],
            "roll": [{"kind": "Deployment", "name": NAME}],
        },
    }))
    .await;
}

/// Waits until the observer's part of the file is `line`, after exactly this many rolls in all.
pub(crate) async fn wait_rolled(api: &Api, line: &str, rolls: u64) {
    api.wait_for("ConfigMap", NAME, |sink| text_of(sink) == format!("mine: kept\n{line}\n")).await;
    let has_rolled = |deployment: &Value| deployment["metadata"]["generation"] == rolls + 1;
    api.wait_for("Deployment", NAME, has_rolled).await;
    api.wait_condition("ConfigObserver", NAME, "Ready", "True").await;
}
