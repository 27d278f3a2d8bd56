use machinist_harness::{Cluster, condition, eventually_eq, http_client};
use serde_json::{Value, json};

use super::*;

/// Nests a MachineConfig's config deeper than our JSON reader goes.
pub(super) async fn make_undecodable(cluster: &Cluster, name: &str) {
    let nested = (0..200).fold(json!(0), |inner, _| json!([inner]));
    cluster.patch(CONFIG, name, json!({"spec": {"config": {"nested": nested}}})).await;
}

#[tokio::test]
async fn bad_input_degrades_its_pool_and_leaves_the_last_render_in_place() {
    let cluster = Cluster::lease().await;
    for name in ["worker", "other"] {
        cluster.create(pool(name)).await;
        cluster.create(argument(name, name, "one")).await;
    }
    let machinist = start(&cluster).await;
    let gauge = async || {
        machinist.metrics().await.value("machinist_render_degraded", &[("pool", "worker")])
    };
    let good = wait_arguments(&cluster, "worker", &["one"]).await;
    let refused = async |cause: &str| {
        let pool = wait_degraded(&cluster, "worker", cause).await;
        assert_eq!(pool["spec"]["configuration"]["name"], name_of(&good));
        condition(&pool, "RenderDegraded").clone()
    };

    cluster.create(file("bad", "worker", json!({"path": "/a", "mode": "0644"}))).await;
    let degraded = refused("mode").await;
    assert_eq!(degraded["reason"], "");
    assert_eq!(
        degraded["message"],
        "Failed to render configuration for pool worker: MachineConfig bad: \
         spec.config.storage.files[0].mode: must be an integer, not a string"
    );
    cluster.wait_event("worker", "RenderFailed").await;
    eventually_eq("the pool's gauge", Some(1.0), &gauge).await;

    cluster.patch(CONFIG, "bad", json!({"spec": {"config": null, "fips": true}})).await;
    refused("MachineConfig bad: spec.fips: differs from rendered-worker-").await;

    make_undecodable(&cluster, "bad").await;
    refused("MachineConfig bad: spec.config.nested").await;
    cluster.patch(CONFIG, "other", json!({"spec": {"kernelArguments": ["two"]}})).await;
    wait_arguments(&cluster, "other", &["two"]).await;
    cluster.assert_at_rest().await;

    cluster.patch(CONFIG, "bad", json!({"metadata": {"labels": {ROLE: "none"}}})).await;
    assert_eq!(name_of(&wait_arguments(&cluster, "worker", &["one"]).await), name_of(&good));
    eventually_eq("the pool's gauge", Some(0.0), &gauge).await;
    cluster.delete(CONFIG, "bad").await;

    for name in ["large-1", "large-2"] {
        let source = format!("data:,{}", "x".repeat(800_000));
        let large = json!({"path": format!("/{name}"), "contents": {"source": source}});
        cluster.create(file(name, "worker", large)).await;
    }
    wait_degraded(&cluster, "worker", "over the limit of 1572864").await;
}

#[tokio::test]
async fn a_pool_that_cannot_be_rendered_says_why() {
    let cluster = Cluster::lease().await;
    let long = "p".repeat(230);
    let mut long_named = pool("worker");
    long_named["metadata"]["name"] = json!(long);
    cluster.create(long_named).await;
    cluster.create(object(POOL, "all", json!({"machineConfigSelector": {}}))).await;
    cluster.create(object(POOL, "unset", json!({}))).await;
    cluster.create(pool("empty")).await;
    cluster.create(argument("a", "worker", "one")).await;
    let _machinist = start(&cluster).await;

    wait_degraded(&cluster, "all", "would select every MachineConfig").await;
    cluster.wait_event("all", "SelectingAll").await;
    wait_degraded(&cluster, "unset", "is not set").await;
    wait_degraded(&cluster, "empty", "no MachineConfig matches").await;
    wait_degraded(&cluster, &long, "the API server refuses the render").await;
    assert_eq!(cluster.list(CONFIG).await.len(), 1);
}

#[tokio::test]
async fn a_stalled_pool_that_loses_a_machine_config_says_so_before_it_renders() {
    let cluster = Cluster::lease().await;
    cluster.create(pool("worker")).await;
    for name in ["a", "b"] {
        cluster.create(file(name, "worker", json!({"path": "relative"}))).await;
    }
    let _machinist = start(&cluster).await;
    let stalled = cluster.wait_condition(POOL, "worker", "Stalled", "True").await;
    cluster.delete(CONFIG, "a").await;
    wait_degraded(&cluster, "worker", "worker: MachineConfig b").await;

    let (path, since) =
        (cluster.collection_path(POOL).await, &stalled["metadata"]["resourceVersion"]);
    let url = format!(
        "{}{path}?watch=1&timeoutSeconds=1&resourceVersion={}",
        cluster.url(),
        since.as_str().unwrap()
    );
    let request = http_client(Some(&cluster.ca_pem())).get(url).bearer_auth(cluster.token());
    let events = request.send().await.unwrap().text().await.unwrap();
    let reason = |line| {
        let event: Value = serde_json::from_str(line).unwrap();
        condition(&event["object"], "Ready")["reason"].clone()
    };
    assert_eq!(events.lines().map(reason).collect::<Vec<_>>(), ["Rendering", "RenderFailed"]);
    cluster.assert_at_rest().await;
}
