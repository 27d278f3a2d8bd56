//! A MachineConfig's status follows what happens around it, without an edit of its spec.

use machinist_harness::{Cluster, condition};
use serde_json::json;

use super::{CONFIG, POOL, ROLE, argument, file, pool, start};

#[tokio::test]
async fn a_status_follows_pools_labels_and_other_machine_configs() {
    let cluster = Cluster::lease().await;
    let wait_reason = async |name: &str, reason: &str| {
        cluster.wait_for(CONFIG, name, |it| condition(it, "Ready")["reason"] == reason).await;
        // So that no sync for this step can do the work of the next one.
        cluster.assert_at_rest().await;
    };
    cluster.create(argument("a", "worker", "one")).await;
    cluster.create(argument("b", "edge", "two")).await;
    let _machinist = start(&cluster).await;
    wait_reason("a", "NotSelected").await;

    cluster.create(pool("worker")).await;
    wait_reason("a", "Rendered").await;
    cluster.patch_status(CONFIG, "a", json!({"conditions": []})).await;
    wait_reason("a", "Rendered").await;

    cluster.create(file("broken", "edge", json!({"path": "relative"}))).await;
    wait_reason("broken", "NotSelected").await;
    let selector = json!({"machineConfigSelector": {"matchLabels": {ROLE: "edge"}}});
    cluster.patch(POOL, "worker", json!({"spec": selector})).await;
    wait_reason("a", "NotSelected").await;
    wait_reason("b", "PoolStalled").await;

    cluster.patch(CONFIG, "broken", json!({"metadata": {"labels": {ROLE: "none"}}})).await;
    wait_reason("broken", "NotSelected").await;
    wait_reason("b", "Rendered").await;

    cluster.delete(POOL, "worker").await;
    wait_reason("b", "NotSelected").await;
}
