//! `pods/resize`, with the API server as the judge.

use std::process::Command;

use machinist_harness::{Cluster, tool};
use serde_json::{Value, json};

use super::helpers::*;

fn resources(cpu: [&str; 2], memory: [&str; 2]) -> Value {
    json!({"requests": {"cpu": cpu[0], "memory": memory[0]}, "limits": {"cpu": cpu[1], "memory": memory[1]}})
}

/// The pod after a resize of its container `app`, and kubectl's warnings.
fn resize(cluster: &Cluster, name: &str, resources: Value) -> (Value, String) {
    let patch = json!({"spec": {"containers": [{"name": "app", "resources": resources}]}});
    let mut kubectl = Command::new(tool("kubectl"));
    kubectl.arg("--kubeconfig").arg(cluster.kubeconfig()).arg("--cache-dir=");
    kubectl.args(["patch", "pod", name, "-n", "apps", "--subresource=resize", "-o", "json"]);
    let result = kubectl.arg("-p").arg(patch.to_string()).output().unwrap();
    let warnings = String::from_utf8(result.stderr).unwrap();
    (serde_json::from_slice(&result.stdout).expect(&warnings), warnings)
}

#[tokio::test]
async fn a_resize_follows_the_policy_where_the_server_allows_that_and_else_warns() {
    let cluster = Cluster::lease().await;
    let apps = cluster.create_namespace("apps").await;
    let named = |name: &str| {
        let mut pod = pod();
        pod["metadata"] = json!({"name": name, "labels": {"name": name}});
        pod
    };
    let mut with_init = named("older");
    with_init["spec"]["initContainers"] = json!([
        {"name": "init", "image": IMAGE, "resources": resources(["1", "2"], ["1Gi", "1Gi"])},
    ]);
    let older = apps.create(with_init).await;
    apps.create(named("guaranteed")).await;
    let (_machinist, _) = start_in_process(&cluster).await;
    let selector = json!({"matchLabels": {"name": "scaled"}});
    let policy =
        json!({"podSelector": selector, "podResourceOverride": {"cpuRequestToRequestPercent": 50}});
    apps.create(resource_override("scaled", policy)).await;
    apps.wait_condition("ResourceOverride", "scaled", "Ignored", "False").await;
    let scaled = apps.create(named("scaled")).await;

    if cluster.minor_version().await < 33 {
        let discovery = cluster.request("GET", "/api/v1", None).await.unwrap();
        return assert!(!discovery.to_string().contains("pods/resize"));
    }
    let app = |pod: &Value| pod["spec"]["containers"][0]["resources"].clone();
    let larger = resources(["2", "2"], ["2Gi", "2Gi"]);

    let (resized, warnings) = resize(&cluster, "older", larger.clone());
    assert_eq!((app(&resized), &*warnings), (resources(["2", "2"], ["1Gi", "2Gi"]), ""));
    assert_eq!(resized["spec"]["initContainers"], older["spec"]["initContainers"]);

    let (resized, warnings) = resize(&cluster, "guaranteed", larger.clone());
    assert_eq!(app(&resized), larger);
    assert!(warnings.contains("QoS class from Guaranteed to Burstable"), "{warnings}");

    let (resized, _) = resize(&cluster, "scaled", larger);
    assert_eq!(app(&resized), resources(["1", "2"], ["2Gi", "2Gi"]));
    assert_eq!(resized["metadata"]["annotations"], scaled["metadata"]["annotations"]);
}
