//! machinist beside a Go original, which is played by its Lease.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use machinist_harness::{Cluster, Machinist, consistently, eventually};
use serde_json::{Value, json};

use super::BIN;
use crate::render::{self, POOL, argument, wait_arguments};

const LEASE: &str = "machine-config-controller";

fn lease(name: &str, namespace: &str, seconds: u32) -> Value {
    json!({
        "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {
            "holderIdentity": "go-pod", "leaseDurationSeconds": seconds,
            "renewTime": format!("{:.6}", Timestamp::now()),
        },
    })
}

async fn wait_idle(machinist: &Machinist, controller: &str) {
    let message = format!("machinist's {controller} controller is idle, because go-pod holds");
    eventually(&message, async || {
        machinist.log().contains(&message).then_some(()).ok_or("no line")
    })
    .await;
}

async fn assert_unrendered(cluster: &Cluster, pool: &str) {
    consistently(Duration::from_secs(2), "the pool is left alone", async || {
        let pool = cluster.get(POOL, pool).await;
        if pool["spec"]["configuration"].is_null() { Ok(()) } else { Err(pool) }
    })
    .await;
}

#[tokio::test]
async fn a_controller_is_idle_while_its_original_holds_the_lease_and_says_why() {
    let cluster = Cluster::lease().await;
    let namespace = cluster.namespace();
    cluster.apply(lease(LEASE, namespace, 137)).await;
    cluster.apply(render::pool("worker")).await;
    cluster.apply(argument("a", "worker", "a=1")).await;

    let machinist = render::start(&cluster).await;

    for controller in ["render", "render-collector", "render-status"] {
        wait_idle(&machinist, controller).await;
    }
    assert_unrendered(&cluster, "worker").await;
    let writes = cluster.audit().requests_by("machinist/").into_iter();
    let writes = writes.filter(|request| request.is_write() && !request.is_upkeep());
    assert_eq!(Vec::from_iter(writes.map(|request| request.resource)), ["events"; 3]);
    let mut status = Machinist::command(BIN);
    status.env("KUBECONFIG", cluster.kubeconfig());
    let status = status.args(["status", "--check", "--namespace", namespace]).output().unwrap();
    let text = String::from_utf8_lossy(&status.stdout);
    assert!(!status.status.success() && text.contains("go-pod holds the Lease"), "{text}");

    // The original's last renewal.
    cluster.apply(lease(LEASE, namespace, 1)).await;
    wait_arguments(&cluster, "worker", &["a=1"]).await;

    cluster.apply(lease(LEASE, namespace, 137)).await;
    eventually("a second report", async || {
        (machinist.log().matches("render controller is idle").count() == 2)
            .then_some(())
            .ok_or("one")
    })
    .await;
    cluster.apply(render::pool("later")).await;
    cluster.apply(argument("b", "later", "b=1")).await;
    assert_unrendered(&cluster, "later").await;
}

#[tokio::test]
async fn only_the_controller_that_an_original_replaces_is_idle() {
    let cluster = Cluster::lease().await;
    for name in ["machine-os-builder", "openshift-controller-manager-operator-lock"] {
        cluster.apply(lease(name, cluster.namespace(), 137)).await;
    }
    cluster.apply(lease(LEASE, "default", 137)).await;
    cluster.apply(render::pool("worker")).await;
    cluster.apply(argument("a", "worker", "a=1")).await;

    let machinist = Machinist::start(BIN, &cluster, &["--controllers=*,-resource-override"]).await;

    wait_idle(&machinist, "build").await;
    wait_idle(&machinist, "config-observer-resource").await;
    wait_arguments(&cluster, "worker", &["a=1"]).await;
}

#[tokio::test]
async fn the_lease_that_machinist_itself_holds_is_no_reason_to_idle() {
    let cluster = Cluster::lease().await;
    cluster.apply(render::pool("worker")).await;
    cluster.apply(argument("a", "worker", "a=1")).await;

    let flags = ["--controllers=render", "--leader-elect-resource-name", LEASE];
    let _machinist = Machinist::start(BIN, &cluster, &flags).await;

    wait_arguments(&cluster, "worker", &["a=1"]).await;
}
