//! Nodes that are not machinist's, or that stop being so at a bad moment.

use machinist_harness::condition;
use serde_json::json;

use super::site::{OS_NODE, Site, is_cordoned};
use crate::build::pool::{POLICY, POOL, key};

#[tokio::test]
async fn a_node_that_another_manages_or_that_has_no_agent_is_left_alone() {
    let site = Site::start(&["ours", "daemon", "mute", "plain"]).await;
    site.add_node("bootc", json!({"bootc.dev/managed": ""})).await;
    site.add_node("shared", json!({"gpu": "yes"})).await;
    site.patch("Node", "daemon", json!({"metadata": {"annotations": {key("state"): "Done"}}}))
        .await;
    let spec = json!({"nodeSelector": {"matchLabels": {"gpu": "yes"}}});
    site.create(
        json!({"apiVersion": key("v1"), "kind": POOL, "metadata": {"name": "gpu"}, "spec": spec}),
    )
    .await;
    site.agents.script("mute", |host| host.is_silent = true);
    site.agents.script("plain", |host| host.is_unsupported = true);
    site.set_rollout(json!({"rebootTimeout": "2s"})).await;

    site.wait_step("mute", "Idle", "AgentMissing").await;
    let pool = site.wait_pool("NodesLeftAlone", "1 of 6").await;
    let message = condition(&pool, "NodesLeftAlone")["message"].to_string();
    for cause in [
        "bootc: bootc-operator manages it",
        "daemon: the machine-config-daemon manages it",
        "mute: The agent has not reported",
        "plain: the host has no bootc",
        "shared: the pools gpu and worker both select it",
    ] {
        assert!(message.contains(cause), "{message}");
    }
    let others = ["bootc", "daemon", "shared"];
    assert!(!site.audit().writes().iter().any(|it| others.contains(&&*it.name)));

    site.delete(POLICY, "worker").await;
    for node in ["ours", "mute", "plain"] {
        site.wait_unmarked(node).await;
    }
    assert!(site.agents.host("ours").is_released);
    assert!(condition(&site.wait_pool("Rendered", "").await, "NodesLeftAlone").is_null());
    assert_eq!(site.get("Node", "daemon").await["metadata"]["annotations"][key("state")], "Done");
}

#[tokio::test]
async fn objects_that_go_in_the_middle_of_an_update_leave_no_cordon_and_cause_no_reboot() {
    let site = Site::start(&["a", "b"]).await;
    site.set_rollout(json!({})).await;
    site.agents.script_all(|host| host.holds_reboot = true);
    site.agents.script("b", |host| host.holds_pull = true);
    site.worker.edit(&site.first, "two").await;
    let mut backup = site.wait_step("a", "Rebooting", "Rebooting").await;

    // Without its MachineOSNode, the node stays cordoned until its agent is heard from.
    site.agents.script("a", |host| host.is_silent = true);
    site.delete(OS_NODE, "a").await;
    site.wait_step("a", "Rebooting", "Cancelling").await;
    assert_eq!(site.cordoned().await, ["a"]);
    site.edit_pool(json!({"paused": true})).await;
    site.wait_pool("Updating", "").await;
    site.agents.script("a", |host| host.is_silent = false);
    site.wait_step("a", "Idle", "Paused").await;
    site.wait_for("Node", "a", |node| !is_cordoned(node)).await;

    // A backup brings the request back, for a node that is no longer drained.
    site.machinist.signal(machinist_harness::Signal::STOP);
    site.agents.script("a", |host| host.holds_reboot = false);
    site.delete(OS_NODE, "a").await;
    backup["metadata"] =
        json!({"name": "a", "ownerReferences": backup["metadata"]["ownerReferences"]});
    let restored = site.create(backup).await;
    site.machinist.signal(machinist_harness::Signal::CONT);
    let object = site.wait_step("a", "Idle", "Paused").await;
    assert_eq!(object["metadata"]["uid"], restored["metadata"]["uid"]);
    assert!(site.cordoned().await.is_empty() && site.agents.host("a").reboots.is_empty());

    // A Node that registers anew is drained anew.
    site.agents.script("a", |host| host.holds_reboot = true);
    site.edit_pool(json!({"paused": false})).await;
    let before = site.wait_step("a", "Rebooting", "Rebooting").await;
    site.delete("Node", "a").await;
    site.run_pod("slow", "a", Some("ReplicaSet")).await;
    site.patch("Pod", "slow", json!({"metadata": {"finalizers": ["example.com/slow"]}})).await;
    site.add_node("a", json!({})).await;
    site.wait_for("Pod", "slow", |pod| pod["metadata"]["deletionTimestamp"].is_string()).await;
    let after = site.wait_step("a", "Draining", "Evicting").await;
    assert_ne!(before["metadata"]["uid"], after["metadata"]["uid"]);

    // One node leaves the pool while it drains, and the pool goes while the other reboots.
    site.patch("Node", "a", json!({"metadata": {"labels": {key("role"): null}}})).await;
    site.wait_unmarked("a").await;
    site.agents.script("b", |host| host.holds_pull = false);
    site.wait_step("b", "Rebooting", "Rebooting").await;
    site.agents.script("b", |host| host.is_silent = true);
    site.delete(POOL, "worker").await;
    site.wait_step("b", "Idle", "Leaving").await;
    assert_eq!(site.cordoned().await, ["b"]);
    site.agents.script("b", |host| host.is_silent = false);
    site.wait_unmarked("b").await;
    assert!(
        ["a", "b"]
            .map(|it| site.agents.host(it))
            .iter()
            .all(|it| it.is_released && it.reboots.is_empty())
    );
    site.assert_nothing_refused();
}
