//! Pods on their way through an API server and a webhook in the manager.

use machinist_harness::{Cluster, Machinist, free_port, http_client};
use serde_json::json;

use super::helpers::*;
use super::operand::review;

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
async fn an_outage_holds_up_creations_but_no_update_and_no_system_namespace() {
    let cluster = Cluster::lease().await;
    let (machinist, apps) = start_in_process(&cluster).await;
    let mut held = pod();
    held["metadata"] = json!({"name": "held", "finalizers": ["example.com/hold"]});
    apps.create(held).await;
    let mut exempt = Vec::new();
    for name in [cluster.namespace(), "kube-system", "kube-node-lease"] {
        exempt.push(opted_in(&cluster, name).await);
    }

    machinist.kill();
    assert!(admitted(&apps, pod()).await.contains("failed calling webhook"));
    apps.patch("Pod", "held", json!({"metadata": {"finalizers": null}})).await;
    for api in &exempt {
        assert_eq!(admitted(api, pod()).await, "1000Mi");
        // The next test gets the same system namespaces.
        namespace(&cluster, api.namespace(), &json!({})).await;
    }

    // The runbook's remedy, with no manager to help.
    set_overrides(&cluster, json!({"replicas": 0})).await;
    cluster.delete(MWC, WEBHOOK).await;
    wait_memory_request(&apps, "1000Mi").await;
}

#[tokio::test]
async fn zero_limits_mirror_pods_and_pod_level_resources_come_out_right_and_are_counted() {
    let cluster = Cluster::lease().await;
    let (machinist, apps) = start_in_process(&cluster).await;
    let policy = json!({"memoryRequestToLimitPercent": 50, "cpuRequestToLimitPercent": 25, "limitCPUToMemoryPercent": 200});
    apps.create(resource_override("all", json!({"podResourceOverride": policy}))).await;
    apps.wait_condition("ResourceOverride", "all", "Ignored", "False").await;
    let resources = "/spec/containers/0/resources";
    let with = |pointer: &str, value| {
        let mut pod = pod();
        *pod.pointer_mut(pointer).unwrap() = value;
        pod
    };

    let unlimited =
        apps.create(with(resources, json!({"limits": {"cpu": "3", "memory": "0"}}))).await;
    assert_eq!(
        unlimited.pointer(resources).unwrap(),
        &json!({"limits": {"cpu": "3", "memory": "0"}, "requests": {"cpu": "750m", "memory": "0"}})
    );

    let mut mirror = with(
        "/metadata",
        json!({"name": "static", "annotations": {"kubernetes.io/config.mirror": "0a"}}),
    );
    mirror["spec"]["nodeName"] = "one".into();
    assert_eq!(admitted(&apps, mirror).await, "1000Mi");

    apps.create(with(resources, json!({"limits": {"cpu": "1", "memory": "1Gi"}}))).await;
    let metrics = machinist.metrics().await;
    let counted = |unit: &str| {
        let name = format!("machinist_webhook_requested_{unit}_total");
        ["before", "after"].map(|stage| metrics.value(&name, &[("stage", stage)]).unwrap())
    };
    assert_eq!(counted("cpu_cores"), [4.0, 1.25]);
    assert_eq!(counted("memory_bytes"), [1 << 30, 1 << 29].map(f64::from));

    if has_pod_level_resources(&cluster).await {
        let mut shared = with(resources, json!({}));
        shared["spec"]["resources"] = json!({"limits": {"cpu": "4", "memory": "2Gi"}});
        let requests = apps.dry_run(shared).await.unwrap()["spec"]["resources"]["requests"].take();
        assert_eq!(requests, json!({"cpu": "1", "memory": "1Gi"}));
    }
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
