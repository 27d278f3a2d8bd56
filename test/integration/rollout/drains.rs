//! Drains that something holds up. No disruption controller runs, so the test sets budgets' status.

use serde_json::json;

use super::site::Site;

async fn allow(site: &Site, app: &str, disruptions: u32) {
    let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": app}}});
    let kind = "PodDisruptionBudget";
    site.apply(json!({"apiVersion": "policy/v1", "kind": kind, "metadata": {"name": "keep"}, "spec": spec})).await;
    let healthy = 1 + disruptions;
    let status = json!({
        "observedGeneration": 1, "disruptionsAllowed": disruptions,
        "currentHealthy": healthy, "desiredHealthy": 1, "expectedPods": healthy,
    });
    site.patch_status(kind, "keep", status).await;
}

#[tokio::test]
async fn a_blocked_node_goes_last_names_its_pod_and_gives_way() {
    let site = Site::start(&["a", "b", "c"]).await;
    site.run_pod("guarded", "a", Some("StatefulSet")).await;
    site.run_pod("bare", "b", None).await;
    site.run_pod("innocent", "b", Some("ReplicaSet")).await;
    allow(&site, "guarded", 0).await;
    site.set_rollout(json!({})).await;
    let second = site.worker.edit(&site.first, "two").await;

    let blocked = site.wait_step("a", "Draining", "DrainBlocked").await;
    let namespace = site.namespace();
    let message =
        format!("PodDisruptionBudget {namespace}/keep does not let Pod {namespace}/guarded go");
    assert_eq!(blocked["spec"]["waitingFor"]["message"], message);
    assert_eq!(site.agents.host("c").booted, second.image);
    site.wait_pool("Updating", &message).await;
    site.wait_event("a", "DrainBlocked").await;

    site.set_rollout(json!({"drainTimeout": "2s"})).await;
    site.wait_pool("DrainBlocked", "/bare has no controller").await;
    site.wait_step("b", "Staged", "DrainBlocked").await;
    site.wait_step("a", "Staged", "DrainBlocked").await;
    assert!(site.cordoned().await.is_empty());
    assert_eq!(site.list("Pod").await.len(), 3);

    site.set_rollout(json!({"evictUnmanagedPods": true})).await;
    allow(&site, "guarded", 1).await;
    site.wait_updated(&second.image).await;
    assert!(site.list("Pod").await.is_empty());
    assert!(!site.audit().writes().iter().any(|it| it.resource == "pods" && it.verb == "delete"));
    // A consistent list may read every pod of the cluster, so it can only end a drain.
    let mut scans = site.audit().requests();
    scans.retain(|it| it.uri.contains("spec.nodeName") && !it.uri.contains("resourceVersion=0"));
    assert!(scans.len() <= 6, "{scans:#?}");
    site.assert_nothing_refused();
}

#[tokio::test]
async fn the_only_node_of_a_cluster_is_neither_cordoned_nor_drained() {
    let site = Site::start(&["a"]).await;
    site.run_pod("guarded", "a", Some("ReplicaSet")).await;
    allow(&site, "guarded", 0).await;
    site.set_rollout(json!({})).await;
    site.agents.script_all(|host| host.holds_reboot = true);
    let second = site.worker.edit(&site.first, "two").await;
    site.wait_step("a", "Rebooting", "Rebooting").await;
    assert!(site.cordoned().await.is_empty());
    site.agents.script_all(|host| host.holds_reboot = false);
    site.wait_updated(&second.image).await;
    assert!(site.get_opt("Pod", "guarded").await.is_some());
}
