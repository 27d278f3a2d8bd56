//! Refused writes, crashes, stale caches and a target that goes away.

use machinist_harness::{Crds, Machinist, Server, eventually};

use super::stalling::Relay;
use super::*;

/// Returns with the ConfigMap written and the Deployment not.
async fn stop_between_the_writes(cluster: &Cluster) -> Machinist {
    grant(cluster, "deployments").await;
    create_sink(cluster, "{}").await;
    set_hostname(cluster, "new").await;
    let machinist = restricted_observer(cluster).start().await;
    let event = cluster.wait_event(CONFIG_MAP, "ObservedConfigWriteError").await;
    assert!(event["message"].as_str().unwrap().contains("deployments.apps"), "{event}");
    machinist
}

async fn assert_one_write_and_one_roll(cluster: &Cluster) {
    wait_rolled(cluster, &with_hostname("new")).await;
    cluster.assert_at_rest().await;
    let mut writes = cluster.audit().writes();
    writes.retain(|write| write.code != 403);
    let resources: Vec<_> = writes.iter().map(|write| &write.resource).collect();
    assert_eq!(resources, ["configmaps", "events", "deployments"]);
}

#[tokio::test]
async fn a_failed_roll_is_retried_until_the_checksum_matches() {
    let cluster = Cluster::lease().await;
    let _machinist = stop_between_the_writes(&cluster).await;
    grant(&cluster, "").await;
    assert_one_write_and_one_roll(&cluster).await;
}

#[tokio::test]
async fn a_crash_between_the_two_writes_gives_one_roll() {
    let cluster = Cluster::lease().await;
    let mut machinist = stop_between_the_writes(&cluster).await;
    machinist.kill();
    grant(&cluster, "").await;
    machinist.restart().await;
    assert_one_write_and_one_roll(&cluster).await;
}

async fn wait_for_request(audit: &Audit, request: &str) {
    eventually(request, async || {
        let seen = work(audit);
        if seen.iter().any(|seen| seen == request) { Ok(()) } else { Err(seen.join(", ")) }
    })
    .await;
}

/// Starts an observer that goes on seeing its sources change, but not its sink.
async fn start_with_stalled_sink(cluster: &Cluster) -> (Relay, Machinist) {
    let relay = Relay::to(cluster).await;
    create_sink(cluster, "{}").await;
    let flags =
        ["--leader-elect=false", "--target-kubeconfig", cluster.kubeconfig().to_str().unwrap()];
    let machinist = observer(cluster).kubeconfig(&relay.kubeconfig).args(&flags).start().await;
    cluster.assert_at_rest().await;
    relay.stall(true);
    (relay, machinist)
}

#[tokio::test]
async fn stale_caches_of_the_sink_add_no_roll_and_lose_no_edit() {
    let cluster = Cluster::lease().await;
    let (relay, _machinist) = start_with_stalled_sink(&cluster).await;
    set_hostname(&cluster, "first").await;
    let text = wait_rolled(&cluster, &with_hostname("first")).await;
    cluster.apply(config_map(&format!("{text}kind: Config\n"))).await;
    set_hostname(&cluster, "second").await;
    wait_for_request(cluster.audit(), "patch configmaps 409").await;
    relay.stall(false);

    let mut expected = with_hostname("second");
    expected["kind"] = json!("Config");
    wait_rolled(&cluster, &expected).await;
    cluster.assert_at_rest().await;
    assert_eq!(rolls(&cluster).await, 2);
}

#[tokio::test]
async fn a_roll_from_a_stale_deployment_is_refused_and_is_no_error() {
    let cluster = Cluster::lease().await;
    let (relay, _machinist) = start_with_stalled_sink(&cluster).await;
    cluster.patch("Deployment", DEPLOYMENT, json!({"spec": {"replicas": 2}})).await;
    set_hostname(&cluster, "new").await;
    wait_for_request(cluster.audit(), "patch deployments 422").await;
    relay.stall(false);

    wait_rolled(&cluster, &with_hostname("new")).await;
    assert_eq!(cluster.events(CONFIG_MAP).await, [Value::Null; 0]);
}

#[tokio::test]
async fn stale_sources_do_not_undo_a_former_leaders_write() {
    let cluster = Cluster::lease().await;
    let relay = Relay::to(&cluster).await;
    create_sink(&cluster, "{}").await;
    set_hostname(&cluster, "old").await;
    let flags = ["--target-kubeconfig", relay.kubeconfig.to_str().unwrap()];
    let _machinist = observer(&cluster).args(&flags).start().await;
    wait_rolled(&cluster, &with_hostname("old")).await;
    cluster.assert_at_rest().await;

    relay.stall(true);
    let audit = cluster.audit_from_now();
    set_hostname(&cluster, "new").await;
    cluster.apply(config_map(&with_hostname("new").to_string())).await;
    wait_for_request(&audit, "list images 200").await;
    relay.stall(false);

    wait_rolled(&cluster, &with_hostname("new")).await;
    let writes: Vec<_> = audit.writes().into_iter().map(|write| write.resource).collect();
    assert!(!writes.contains(&"configmaps".into()), "{writes:?}");
    assert_eq!(rolls(&cluster).await, 2);
}

/// Fails unless the manager is ready and its render controller works.
async fn assert_the_rest_works(cluster: &Cluster, machinist: &Machinist, pool: &str) {
    let (version, labels) = ("machineconfiguration.openshift.io/v1", json!({"role": pool}));
    let metadata = json!({"name": pool, "labels": labels});
    let spec = json!({"kernelArguments": ["quiet"]});
    cluster.create(json!({"apiVersion": version, "kind": "MachineConfig", "metadata": metadata, "spec": spec})).await;
    let spec = json!({"machineConfigSelector": {"matchLabels": labels}});
    cluster.create(json!({"apiVersion": version, "kind": "MachineConfigPool", "metadata": metadata, "spec": spec})).await;
    cluster
        .wait_for("MachineConfigPool", pool, |pool| {
            pool["spec"]["configuration"]["name"].is_string()
        })
        .await;
    assert_eq!(machinist.probe("/readyz").await.unwrap().0, 200);
}

#[tokio::test]
async fn an_unreachable_target_leaves_the_sink_and_the_other_controllers_alone() {
    let cluster = Cluster::lease().await;
    let target = Cluster::dedicated(Crds::Ours).await;
    create_sink(&cluster, "{}").await;
    set_hostname(&cluster, "wrong cluster").await;
    set_hostname(&target, "first").await;
    let flags = [
        "--controllers=render",
        "--base-image=registry.example/os:1",
        "--target-kubeconfig",
        target.kubeconfig().to_str().unwrap(),
    ];
    let mut machinist = observer(&cluster).args(&flags).start().await;
    wait_rolled(&cluster, &with_hostname("first")).await;

    target.stop(Server::ApiServer);
    machinist.wait_log("cannot list or watch").await;
    assert_the_rest_works(&cluster, &machinist, "lost-later").await;
    wait_gauge(&machinist, 1.0).await;
    machinist.restart().await;
    wait_gauge(&machinist, 1.0).await;
    assert_the_rest_works(&cluster, &machinist, "lost-at-start").await;
    wait_rolled(&cluster, &with_hostname("first")).await;

    target.restart(Server::ApiServer).await;
    set_hostname(&target, "second").await;
    wait_rolled(&cluster, &with_hostname("second")).await;
    assert_eq!(rolls(&cluster).await, 2);
    wait_gauge(&machinist, 0.0).await;
    assert!(target.audit().requests().iter().all(|request| !request.is_write()));
}
