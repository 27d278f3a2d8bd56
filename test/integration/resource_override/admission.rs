//! Pods on their way through an API server and a webhook in the manager.

use machinist_harness::{Cluster, Machinist, eventually};
use serde_json::json;

use super::helpers::*;

#[tokio::test]
async fn every_recorded_case_gives_the_right_pod() {
    super::cases::run_all(&Cluster::lease().await).await;
}

#[tokio::test]
async fn no_pod_escapes_or_is_refused_while_the_policy_is_edited() {
    let cluster = Cluster::lease().await;
    let (_machinist, apps) = start_in_process(&cluster).await;
    let registration = cluster.get(MWC, WEBHOOK).await;

    let edits = async {
        for percent in [30, 50, 30] {
            set_memory_percent(&cluster, percent).await;
            wait_memory_request(&apps, &format!("{percent}0Mi")).await;
        }
    };
    throughout(async || assert_overridden(&apps, &["300Mi", "500Mi"]).await, edits).await;
    assert_eq!(cluster.get(MWC, WEBHOOK).await, registration);
    cluster.assert_at_rest().await;
}

#[tokio::test]
async fn an_outage_holds_up_creations_but_no_update_and_not_our_own_namespace() {
    let cluster = Cluster::lease().await;
    let (machinist, apps) = start_in_process(&cluster).await;
    let mut held = pod();
    held["metadata"] = json!({"name": "held", "finalizers": ["example.com/hold"]});
    apps.create(held).await;
    let own = opted_in(&cluster, cluster.namespace()).await;

    machinist.kill();
    assert!(admitted(&apps, pod()).await.contains("failed calling webhook"));
    apps.patch("Pod", "held", json!({"metadata": {"finalizers": null}})).await;
    assert_eq!(admitted(&own, pod()).await, "1000Mi");
}

#[tokio::test]
async fn a_standby_serves_too() {
    let cluster = Cluster::lease().await;
    let replica = Machinist::launcher(BIN, &cluster)
        .args(&["--controllers=resource-override", &loopback_url()]);
    let leader = replica.start().await;
    set_memory_percent(&cluster, 50).await;
    cluster.wait_condition(CRO, "cluster", "Available", "True").await;
    let standby = replica.start().await;

    // Killed, it keeps the lease for a while.
    leader.kill();
    wait_memory_request(&opted_in(&cluster, "apps").await, "500Mi").await;
    eventually("the standby has counted a review", async || {
        let metrics = standby.metrics().await;
        let overridden =
            metrics.value("machinist_webhook_reviews_total", &[("result", "overridden")]);
        (overridden > Some(0.0)).then_some(()).ok_or(metrics.text)
    })
    .await;
}
