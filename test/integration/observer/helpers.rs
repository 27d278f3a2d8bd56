//! The config observer's objects. The conformance suite shares this file.

use machinist_harness::{Api, Cluster, Launcher, Machinist, parse_yaml, repository_root};
use md5::{Digest, Md5};
use serde_json::{Value, json};

pub(crate) const CONFIG_MAP: &str = "openshift-controller-manager-config";
pub(crate) const DEPLOYMENT: &str = "openshift-controller-manager";
pub(crate) const OPERATOR: &str = "OpenShiftControllerManager";
pub(crate) const DEGRADED: &str = "ConfigObservationDegraded";
pub(crate) const IMAGES_NAMESPACE: &str = "openshift-controller-manager-operator";

pub(crate) fn observer(cluster: &Cluster) -> Launcher {
    Machinist::launcher(env!("CARGO_BIN_EXE_machinist"), cluster)
        .args(&["--controllers=config-observer"])
}

pub(crate) fn cases() -> Vec<Value> {
    let text = std::fs::read_to_string(repository_root().join("test/data/observer/cases.jsonl"));
    let cases: Vec<Value> = text.unwrap().lines().map(|line| line.parse().unwrap()).collect();
    assert_eq!(cases.len(), 32);
    cases
}

/// Applies an object, and its status through the subresource.
pub(crate) async fn put(api: &Api, mut object: Value) {
    let status = object.as_object_mut().unwrap().remove("status");
    let stored = api.apply(object).await;
    if let Some(status) = status {
        let name = stored["metadata"]["name"].as_str().unwrap();
        api.patch_status(stored["kind"].as_str().unwrap(), name, status).await;
    }
}

pub(crate) fn operator(observed_config: &Value) -> Value {
    json!({
        "apiVersion": "operator.openshift.io/v1", "kind": OPERATOR, "metadata": {"name": "cluster"},
        "spec": {"managementState": "Unmanaged", "observedConfig": observed_config},
    })
}

pub(crate) fn config_map(text: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": CONFIG_MAP},
        "data": {"config.yaml": text, "other": "kept"},
    })
}

pub(crate) fn checksum(text: &str) -> String {
    hex::encode(Md5::digest(text))
}

/// Creates the ConfigMap sink, with a Deployment that is up to date with it.
pub(crate) async fn create_sink(api: &Api, text: &str) {
    api.create(config_map(text)).await;
    let labels = json!({"app": "manager"});
    let template = json!({
        "metadata": {"labels": labels, "annotations": {"config-checksum": checksum(text), "other": "kept"}},
        "spec": {
            "containers": [{"name": "manager", "image": "registry.example/manager"}],
            "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
        },
    });
    api.create(json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": DEPLOYMENT},
        "spec": {"selector": {"matchLabels": labels}, "template": template},
    }))
    .await;
}

pub(crate) fn text_of(config_map: &Value) -> &str {
    config_map["data"]["config.yaml"].as_str().unwrap_or_default()
}

/// Waits until `config.yaml` means `expected` and the Deployment has its checksum. Returns the text.
pub(crate) async fn wait_rolled(api: &Api, expected: &Value) -> String {
    let means_expected = |object: &Value| parse_yaml(text_of(object)).first() == Some(expected);
    let text = text_of(&api.wait_for("ConfigMap", CONFIG_MAP, means_expected).await).to_owned();
    api.wait_for("Deployment", DEPLOYMENT, |deployment| {
        deployment["spec"]["template"]["metadata"]["annotations"]["config-checksum"]
            == checksum(&text)
    })
    .await;
    text
}
