//! The agent with the real controller. The test plays the kubelet, and the host's power button.

use machinist_harness::{Registry, condition, eventually};

use super::*;
use crate::build::pool::{POLICY, POOL, key};
use crate::build::site::{Site, launcher};

async fn report_boot(node: &Node<'_>) {
    let conditions = json!([{"type": "Ready", "status": "True"}]);
    let status = json!({"conditions": conditions, "nodeInfo": {"bootID": node.host.boot_id()}});
    node.cluster.patch_status("Node", node.name, status).await;
}

async fn come_back(node: &mut Node<'_>) {
    node.reboot().await;
    report_boot(node).await;
}

/// Waits until the node rests on `image`, and the pool's `Ready` has `reason` and names `cause`.
async fn wait_end(node: &Node<'_>, image: &str, reason: &str, cause: &str) {
    eventually(&format!("the pool is {reason}: {cause}"), async || {
        let (pool, object) =
            (node.cluster.get(POOL, "worker").await, node.cluster.get_opt(KIND, node.name).await);
        let (ready, object) = (condition(&pool, "Ready"), object.unwrap_or_default());
        let has_ended = ready["reason"] == reason
            && ready["message"].as_str().unwrap().contains(cause)
            && ["Idle", "Failed"].iter().any(|step| object["spec"]["step"] == *step)
            && object["status"]["booted"]["reference"] == image;
        has_ended.then_some(()).ok_or_else(|| format!("{ready:#}\n{object:#}"))
    })
    .await;
    assert_eq!(node.host.next_boot().reference, image);
    assert!(!node.host.is_timer_armed() && !node.host.is_reboot_requested());
}

#[tokio::test]
async fn an_edit_reaches_the_host_and_both_ways_back_work() {
    let (cluster, registry) = (Cluster::lease().await, Registry::start().await);
    let manager =
        launcher(&cluster, "render,build,rollout").args(&["--insecure-registry", registry.host()]);
    let site = Site::with(manager, cluster, registry).await;
    let first = site.worker.first_build().await;
    let mut node = Node::without_object(&site, "real", &first.image).await;
    let metadata = json!({"name": node.name, "labels": {key("role"): "worker"}});
    site.create(json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata})).await;
    report_boot(&node).await;
    node.spawn();
    site.worker.set_policy(json!({"rollout": {"canary": {"soak": "0s"}}})).await;
    wait_end(&node, &first.image, "NodesUpdated", &first.image).await;

    let good = site.worker.edit(&first, "good").await;
    come_back(&mut node).await;
    wait_end(&node, &good.image, "NodesUpdated", &good.image).await;

    let failing = site.worker.edit(&good, "failing").await;
    node.host.fail_unit_on(&failing.image, "broken.service");
    come_back(&mut node).await;
    come_back(&mut node).await;
    wait_end(&node, &good.image, "BadImage", "broken.service").await;

    site.worker.edit(&failing, "cut-off").await;
    node.go_down().await;
    node.host.run_timer("");
    come_back(&mut node).await;
    wait_end(&node, &good.image, "BadImage", "timer").await;
    assert_eq!(node.host.reboots(), 5);

    site.patch(POLICY, "worker", json!({"spec": {"rollout": null}})).await;
    site.wait_gone(KIND, node.name).await;
}
