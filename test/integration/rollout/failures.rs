//! Images and nodes that fail.

use machinist_harness::{Flaw, condition};
use serde_json::{Value, json};

use super::site::{OS_NODE, Site};
use crate::build::pool::{POOL, key, text};

async fn retry(site: &Site, value: &str) {
    let patch = json!({"metadata": {"annotations": {"machinist.dev/retry": value}}});
    site.patch(POOL, "worker", patch).await;
}

#[tokio::test]
async fn a_failed_gate_sends_nodes_back_until_a_retry_or_a_fix() {
    let mut site = Site::start(&["a", "b", "c"]).await;
    site.set_rollout(json!({"maxStaging": 1})).await;
    let good = site.first.image.clone();
    site.wait_updated(&good).await;

    // The canary passes, and the second node does not.
    site.agents.script("b", |host| host.holds_pull = true);
    let bad = site.worker.edit(&site.first, "two").await;
    site.agents.script("b", |host| _ = host.flaws.insert(bad.image.clone(), Flaw::FailsUnit));
    site.wait_pool("Updating", "1 of 3").await;
    site.agents.script("c", |host| host.holds_pull = true);
    site.agents.script("b", |host| host.holds_pull = false);
    site.wait_pool("BadImage", "Node b: These units have failed: broken.service").await;
    site.wait_step("b", "Failed", "UnitFailed").await;
    site.wait_for("Node", "a", |node| {
        let annotations = &node["metadata"]["annotations"];
        site.agents.host("a").reboots.len() == 2 && annotations[key("state")] == "Done"
    })
    .await;
    site.inner.machinist.restart().await;
    site.agents.script("c", |host| host.holds_pull = false);
    site.assert_at_rest().await;
    let pool = site.get(POOL, "worker").await;
    assert_eq!(
        ["Stalled", "NodeDegraded", "Degraded"].map(|it| &condition(&pool, it)["status"]),
        ["True"; 3]
    );
    let record: Value =
        text(&pool["metadata"]["annotations"]["machinist.dev/rollout"]).parse().unwrap();
    assert_eq!(
        [&record["lastGood"], &record["bad"][0]["image"]].map(|it| text(&it["reference"])),
        [&*good, &bad.image]
    );
    for node in ["a", "b"] {
        assert_eq!(site.agents.host(node).reboots, [&*bad.image, &good]);
    }
    assert!(site.agents.host("c").reboots.is_empty() && site.cordoned().await.is_empty());
    assert_eq!(site.machinist.metrics().await.value("machinist_rollout_halted", &[]), Some(1.0));

    site.agents.script_all(|host| _ = host.flaws.insert(bad.image.clone(), Flaw::FallsBack));
    retry(&site, "1").await;
    site.wait_pool("BadImage", "the timer rolled the host back").await;
    site.assert_at_rest().await;
    assert_eq!(
        ["a", "b", "c"].map(|it| site.agents.host(it).reboots.len()).iter().sum::<usize>(),
        5
    );

    // The fix is built although the pool is NodeDegraded, and a failed pull does not condemn it.
    site.agents.script("c", |host| host.failing_pulls = 1);
    let fixed = site.worker.edit(&bad, "three").await;
    let pool = site.wait_updated(&fixed.image).await;
    assert_eq!(condition(&pool, "Degraded")["status"], "False");
    site.wait_event("c", "UpdateRetried").await;
    site.assert_nothing_refused();
}

#[tokio::test]
async fn a_node_that_does_not_return_halts_the_pool_until_it_does() {
    let site = Site::start(&["a", "b"]).await;
    site.edit_pool(json!({"maxUnavailable": 2})).await;
    site.set_rollout(json!({"rebootTimeout": "3s"})).await;
    site.agents.script_all(|host| host.holds_reboot = true);
    site.agents.script("b", |host| host.holds_pull = true);
    let second = site.worker.edit(&site.first, "two").await;

    site.wait_step("a", "Failed", "NodeNotReturned").await;
    site.set_rollout(json!({"canary": {"nodes": 0}})).await;
    site.agents.script("b", |host| (host.holds_pull, host.holds_reboot) = (false, false));
    site.wait_step("b", "Staged", "Halted").await;
    let pool = site.wait_pool("NodeFailed", "Node a").await;
    assert_eq!(pool["status"]["degradedMachineCount"], 1);
    assert_eq!(site.cordoned().await, ["a"]);
    assert_eq!(site.get(OS_NODE, "a").await["spec"]["request"]["rollBackAfter"], "3s");

    site.agents.script("a", |host| host.holds_reboot = false);
    site.wait_updated(&second.image).await;
    assert!(site.cordoned().await.is_empty());
}
