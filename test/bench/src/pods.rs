//! The pods of a large cluster: on each node, one of a DaemonSet and one of an application.

use futures::{StreamExt, stream};
use serde_json::{Value, json};

use crate::objects;
use crate::stage::{CONCURRENT_WRITES, Stage};

/// An application's pods are on this many neighbouring nodes.
const REPLICAS: usize = 50;

/// No controller runs, so an evicted pod is not replaced. Its budget therefore lets every pod go.
pub(crate) async fn create(stage: &Stage, pool: &str, nodes: usize) {
    let daemon_set = stage.create(owner("DaemonSet", "network")).await;
    for first in (0..nodes).step_by(REPLICAS) {
        let app = format!("app-{first}");
        let replica_set = stage.create(owner("ReplicaSet", &app)).await;
        let spec = json!({"minAvailable": 0, "selector": {"matchLabels": {"app": app}}});
        let (kind, metadata) = ("PodDisruptionBudget", json!({"name": app}));
        stage.create(json!({"apiVersion": "policy/v1", "kind": kind, "metadata": metadata, "spec": spec})).await;
        let status = json!({
            "observedGeneration": 1, "expectedPods": REPLICAS, "currentHealthy": REPLICAS,
            "desiredHealthy": 0, "disruptionsAllowed": REPLICAS,
        });
        stage.patch_status(kind, &app, status).await;

        let places = (first..nodes.min(first + REPLICAS)).map(|it| objects::node_name(pool, it));
        let pods = places.flat_map(|node| [&daemon_set, &replica_set].map(|it| pod(it, &node)));
        stream::iter(pods).for_each_concurrent(CONCURRENT_WRITES, |pod| run(stage, pod)).await;
    }
}

fn owner(kind: &str, name: &str) -> Value {
    let labels = json!({"app": name});
    let template = json!({"metadata": {"labels": labels}, "spec": objects::pod()["spec"]});
    let spec = json!({"selector": {"matchLabels": labels}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// With no grace period, so that an eviction needs no kubelet to end it.
fn pod(owner: &Value, node: &str) -> Value {
    let (name, uid) = (owner["metadata"]["name"].as_str().unwrap(), &owner["metadata"]["uid"]);
    let reference = json!({"apiVersion": "apps/v1", "kind": owner["kind"], "name": name, "uid": uid, "controller": true});
    let mut pod = objects::pod();
    pod["metadata"] = json!({"name": format!("{name}-{node}"), "labels": {"app": name}, "ownerReferences": [reference]});
    json_patch::merge(
        &mut pod["spec"],
        &json!({"nodeName": node, "terminationGracePeriodSeconds": 0}),
    );
    pod
}

async fn run(stage: &Stage, pod: Value) {
    let pod = stage.create(pod).await;
    let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
    stage.patch_status("Pod", pod["metadata"]["name"].as_str().unwrap(), status).await;
}
