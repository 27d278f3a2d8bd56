//! ResourceOverride.

use machinist_harness::{Cluster, condition, eventually, eventually_eq};
use serde_json::json;

use super::helpers::*;

const RO: &str = "ResourceOverride";

#[tokio::test]
async fn the_first_valid_one_that_selects_a_pod_replaces_the_cluster_policy() {
    let cluster = Cluster::lease().await;
    let (_machinist, apps) = start_in_process(&cluster).await;
    let database = json!({"matchLabels": {"tier": "database"}});
    let invalid = json!({"matchExpressions": [{"key": "tier", "operator": "NotIn"}]});
    for (name, selector, policy) in [
        ("a-invalid", &invalid, json!({"memoryRequestToLimitPercent": 10})),
        ("b", &database, json!({"memoryRequestToLimitPercent": 20})),
        ("c", &database, json!({"cpuRequestToLimitPercent": 30})),
    ] {
        apps.create(resource_override(
            name,
            json!({"podSelector": selector, "podResourceOverride": policy}),
        ))
        .await;
    }
    apps.wait_condition(RO, "c", "Ignored", "False").await;
    let mut selected = pod();
    selected["metadata"]["labels"] = database["matchLabels"].clone();

    assert_eq!(admitted(&apps, pod()).await, "500Mi");
    assert_eq!(memory_request(&apps.create(selected.clone()).await), "200Mi");
    let conflict = apps.wait_event("c", "OverrideConflict").await;
    assert_eq!(conflict["type"], "Warning");
    assert!(conflict["message"].as_str().unwrap().contains("selected by b,"));

    apps.delete(RO, "b").await;
    eventually_eq("a request that c leaves alone", "1000Mi", async || {
        admitted(&apps, selected.clone()).await
    })
    .await;
    assert_nothing_forbidden(&cluster);
}

#[tokio::test]
async fn conditions_follow_the_spec_and_the_namespace_label() {
    let cluster = Cluster::lease().await;
    let _machinist = operator(&cluster, &[]).await.start().await;
    let apps = cluster.create_namespace("apps").await;
    let selector = json!({"matchExpressions": [{"key": "tier", "operator": "In"}]});
    apps.create(resource_override("web", json!({"podSelector": selector}))).await;

    let stored = apps.wait_condition(RO, "web", "ValidationFailure", "True").await;
    let message = "spec.podSelector.matchExpressions[0]: In needs at least one value";
    assert_eq!(condition(&stored, "ValidationFailure")["message"], message);
    assert_eq!(condition(&stored, "Ignored")["reason"], "NamespaceNotOptedIn");
    assert_eq!(apps.wait_event("web", "InvalidParameters").await["message"], message);
    apps.wait_event("web", "NamespaceNotOptedIn").await;

    apps.patch(RO, "web", json!({"spec": null})).await;
    apps.wait_condition(RO, "web", "ValidationFailure", "False").await;
    opted_in(&cluster, "apps").await;
    let stored = apps.wait_condition(RO, "web", "Ignored", "False").await;
    assert_eq!(condition(&stored, "Ignored").get("reason"), None);
    let is_ignored_as =
        |reason| move |stored: &serde_json::Value| condition(stored, "Ignored")["reason"] == reason;
    namespace(&cluster, "apps", &json!({OPT_IN: "true", "openshift.io/run-level": "1"})).await;
    apps.wait_for(RO, "web", is_ignored_as("NamespaceExempt")).await;
    namespace(&cluster, "apps", &json!({OPT_IN: "false"})).await;
    apps.wait_for(RO, "web", is_ignored_as("NamespaceNotOptedIn")).await;
    opted_in(&cluster, cluster.namespace()).await;
    cluster.create(resource_override("own", json!({}))).await;
    cluster.wait_for(RO, "own", is_ignored_as("NamespaceExempt")).await;
    cluster.assert_at_rest().await;
    assert_nothing_forbidden(&cluster);
}

#[tokio::test]
async fn none_can_be_created_in_a_system_namespace() {
    let cluster = Cluster::lease().await;
    let (_machinist, _) = start_in_process(&cluster).await;
    let create = async |name| {
        cluster.create_namespace(name).await.dry_run(resource_override("any", json!({}))).await
    };
    for name in ["kube-system", "openshift", "kubernetes-dashboard"] {
        let refusal =
            eventually("it is refused", async || create(name).await.err().ok_or(name)).await;
        assert!(refusal.message.contains("system namespace"), "{refusal}");
    }
    create("kubeflow").await.unwrap();
}
