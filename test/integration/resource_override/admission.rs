//! Pods on their way through an API server and a webhook in the manager.

use machinist_harness::{Cluster, Machinist, free_port, http_client};
use serde_json::json;

use super::helpers::*;
use super::operand::{PATH, review};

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
    let _leader = replica.start().await;
    set_memory_percent(&cluster, 50).await;
    cluster.wait_condition(CRO, "cluster", "Available", "True").await;
    opted_in(&cluster, "apps").await;

    let address = format!("127.0.0.1:{}", free_port());
    let standby = replica.args(&["--webhook-listen-address", &address]).start().await;
    let client = http_client(Some(&ca_bundle(&cluster.get(MWC, WEBHOOK).await)));
    client.post(format!("https://{address}{PATH}")).json(&review("apps")).send().await.unwrap();
    let metrics = standby.metrics().await;
    assert_eq!(
        metrics.value("machinist_webhook_reviews_total", &[("result", "overridden")]),
        Some(1.0)
    );
    assert_eq!(metrics.value("leader_election_master_status", &[]), Some(0.0));
}
