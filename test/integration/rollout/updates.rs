//! Updates that go well.

use machinist_harness::{Image, Machinist, condition};
use serde_json::json;

use super::site::{OS_NODE, Site};
use crate::build::pool::{POLICY, POOL, key};
use crate::build::site::launcher;

#[tokio::test]
async fn an_edit_reaches_every_node_after_a_canary_and_within_the_budget() {
    let mut site = Site::start(&["a", "b", "c", "d"]).await;
    site.patch("Node", "d", json!({"spec": {"unschedulable": true}})).await;
    site.edit_pool(json!({"maxUnavailable": "50%"})).await;
    site.run_pod("app", "a", Some("ReplicaSet")).await;
    site.run_pod("daemon", "a", Some("DaemonSet")).await;
    site.set_rollout(json!({"canary": {"soak": "1h"}, "maxStaging": 2})).await;
    site.wait_updated(&site.first.image).await;

    // Only two pull at a time, and a paused pool begins nothing.
    site.agents.script_all(|host| (host.holds_pull, host.holds_reboot) = (true, true));
    let second = site.worker.edit(&site.first, "two").await;
    assert_eq!(condition(&site.get(POOL, "worker").await, "Ready")["status"], "False");
    site.wait_step("d", "Idle", "StagingTurn").await;
    assert_eq!(site.wait_at("Staging", 2).await, ["a", "b"]);
    site.edit_pool(json!({"paused": true})).await;
    site.wait_step("d", "Idle", "Paused").await;
    site.agents.script_all(|host| host.holds_pull = false);
    site.wait_step("b", "Staged", "Paused").await;
    site.wait_step("a", "Staged", "Paused").await;
    site.wait_pool("Paused", "0 of 4").await;
    site.agents.script("d", |host| host.holds_pull = true);
    site.edit_pool(json!({"paused": false})).await;

    site.wait_step("a", "Rebooting", "Rebooting").await;
    assert!(
        site.get_opt("Pod", "app").await.is_none() && site.get_opt("Pod", "daemon").await.is_some()
    );
    assert_eq!(site.cordoned().await, ["a", "d"]);
    site.set_pod_ready("daemon", "False").await;
    site.inner.machinist.restart().await;
    site.agents.script("a", |host| host.holds_reboot = false);
    site.wait_for(OS_NODE, "a", |it| it["spec"]["waitingFor"].to_string().contains("/daemon"))
        .await;
    site.set_pod_ready("daemon", "True").await;
    site.wait_step("a", "Soaking", "Soak").await;
    site.wait_step("c", "Staged", "Canary").await;

    // The administrator's cordon takes one of the two slots.
    site.set_rollout(json!({})).await;
    site.wait_step("b", "Rebooting", "Rebooting").await;
    site.wait_step("c", "Staged", "Slot").await;
    site.wait_for("Node", "c", |node| {
        node["spec"]["taints"].to_string().contains("UpdateInProgress")
    })
    .await;
    assert_eq!(site.cordoned().await, ["b", "d"]);
    site.agents.script_all(|host| (host.holds_pull, host.holds_reboot) = (false, false));

    let pool = site.wait_updated(&second.image).await;
    let counts =
        ["machine", "updatedMachine", "readyMachine", "unavailableMachine", "degradedMachine"];
    assert_eq!(
        counts.map(|it| pool["status"][format!("{it}Count")].as_i64().unwrap()),
        [4, 4, 3, 1, 0]
    );
    assert_eq!(pool["status"]["configuration"], pool["spec"]["configuration"]);
    let conditions = ["Rendered", "Updated", "Updating", "NodeDegraded", "Degraded"];
    assert_eq!(
        conditions.map(|it| condition(&pool, it)["status"] == "True"),
        [true, true, false, false, false]
    );
    site.assert_at_rest().await;
    assert_eq!(site.cordoned().await, ["d"]);
    for name in ["a", "b", "c", "d"] {
        assert_eq!(site.agents.host(name).reboots, [&*second.image]);
        let node = site.get("Node", name).await;
        let annotation = |name| &node["metadata"]["annotations"][key(name)];
        assert_eq!(
            ["currentImage", "desiredImage", "state"].map(annotation),
            [&*second.image, &second.image, "Done"]
        );
        assert_eq!(*annotation("currentConfig"), pool["spec"]["configuration"]["name"]);
        assert!(!node["spec"].to_string().contains("UpdateInProgress"));
    }
    let updated = [("pool", "worker"), ("state", "updated")];
    assert_eq!(
        site.machinist.metrics().await.value("machinist_rollout_nodes", &updated),
        Some(4.0)
    );
    site.wait_event("b", "NodeUpdated").await;
    site.assert_nothing_refused();
}

#[tokio::test]
async fn a_live_change_needs_no_window_and_a_reboot_waits_for_one() {
    let site = Site::start(&["a", "b"]).await;
    site.run_pod("app", "a", None).await;
    let opens = k8s_openapi::jiff::Timestamp::now() + std::time::Duration::from_secs(6 * 3600);
    let hour = opens.strftime("%H").to_string();
    let window = |zone| json!({"windows": [{"start": format!("{hour}:00"), "end": format!("{hour}:30"), "timeZone": zone}]});
    site.set_rollout(window("Mars/Olympus")).await;
    site.wait_pool("InvalidWindow", "spec.rollout.windows[0].timeZone").await;
    assert_eq!(condition(&site.get(POLICY, "worker").await, "Stalled")["reason"], "InvalidWindow");
    site.set_rollout(window("UTC")).await;
    site.edit_pool(json!({"maxUnavailable": {"any": "thing"}})).await;
    site.wait_pool("InvalidMaxUnavailable", "spec.maxUnavailable").await;
    site.edit_pool(json!({"maxUnavailable": null})).await;

    site.agents.script_all(|host| (host.is_live, host.holds_reboot) = (true, true));
    let second = site.worker.edit(&site.first, "two").await;
    site.wait_at("ApplyingLive", 1).await;
    site.wait_at("Staged", 1).await;
    assert!(site.cordoned().await.is_empty());
    site.agents.script_all(|host| host.holds_reboot = false);
    site.wait_updated(&second.image).await;
    assert!(site.get_opt("Pod", "app").await.is_some());

    // The hosts report the digest of a manifest, and never that of the index.
    site.agents.script_all(|host| host.is_live = false);
    let part = site.registry.push("os:part", &Image::minimal_os()).await;
    let (_, manifest) = site.registry.manifest("os:part").await.unwrap();
    let mut descriptor = site.registry.push_manifest("os:part", &manifest).await;
    descriptor["platform"] = json!({"os": "linux", "architecture": "amd64"});
    let index = json!({"schemaVersion": 2, "mediaType": "application/vnd.oci.image.index.v1+json", "manifests": [descriptor]});
    let index = site.registry.push_manifest("os:index", &index).await;
    let by_digest = |of: &serde_json::Value| {
        format!("{}@{}", part.split('@').next().unwrap(), of["digest"].as_str().unwrap())
    };
    site.patch(POLICY, "worker", json!({"spec": {"pin": by_digest(&index)}})).await;
    site.wait_pool("OutsideWindow", &format!("T{hour}:00:00Z")).await;
    site.wait_step("a", "Staged", "OutsideWindow").await;
    assert_eq!(condition(&site.get(POLICY, "worker").await, "Pinned")["reason"], "ImageConfirmed");
    site.agents.script_all(|host| (host.booted, host.applied) = (by_digest(&descriptor), None));
    site.wait_updated(&by_digest(&index)).await;
    assert!(site.agents.host("a").reboots.is_empty());
}

#[tokio::test]
async fn without_the_controller_no_status_claims_a_rollout() {
    let site = Site::start(&["a"]).await;
    site.set_rollout(json!({})).await;
    site.wait_updated(&site.first.image).await;
    site.machinist.kill();

    let refused: Machinist = launcher(&site, "render,rollout").spawn();
    assert!(!refused.wait_exit().await.success());
    assert!(refused.log().contains("rollout needs render and build"));

    let audit = site.audit_from_now();
    let flags = ["--insecure-registry", site.registry.host()];
    let _manager = launcher(&site, "render,build").args(&flags).start().await;
    let pool = site.wait_pool("Rendered", "The render is").await;
    assert!(condition(&pool, "Updated").is_null() && pool["status"]["machineCount"].is_null());
    site.wait_for(POLICY, "worker", |it| condition(it, "Stalled")["reason"] == "RolloutDisabled")
        .await;
    let kinds = ["machineosnodes", "poddisruptionbudgets"];
    assert!(!audit.requests_by("machinist").iter().any(|it| kinds.contains(&&*it.resource)));
}
