//! Plays the parts of a node: a workload's status, and the webhook's process.

use machinist_harness::{Cluster, Machinist};
use serde_json::{Value, json};

use super::helpers::*;

/// Reports that the Deployment is up to date, with so many available pods.
pub(super) async fn report_available(cluster: &Cluster, available: u32) {
    let deployment = cluster.wait_exists("Deployment", OPERAND).await;
    let replicas = &deployment["spec"]["replicas"];
    let status = json!({
        "observedGeneration": deployment["metadata"]["generation"], "replicas": replicas, "updatedReplicas": replicas,
        "readyReplicas": available, "availableReplicas": available,
    });
    cluster.patch_status("Deployment", OPERAND, status).await;
}

/// Halves memory requests, through a Deployment whose one real pod is a process on loopback.
pub(super) async fn install(cluster: &Cluster) -> (Machinist, Webhook) {
    let machinist = operator(cluster, &["--operand-image", IMAGE]).await.start().await;
    set_memory_percent(cluster, 50).await;
    let webhook = Webhook::serve(cluster).await;
    report_available(cluster, 2).await;
    cluster.wait_condition(CRO, "cluster", FAILURE, "False").await;
    (machinist, webhook)
}

/// Of the creation of [`pod`].
pub(super) fn review(namespace: &str) -> Value {
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
        "uid": "a \"uid\"", "operation": "CREATE", "namespace": namespace, "object": pod(),
        "resource": {"group": "", "version": "v1", "resource": "pods"},
    }})
}
