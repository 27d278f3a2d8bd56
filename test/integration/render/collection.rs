use std::collections::BTreeSet;

use machinist_harness::{Cluster, eventually_eq};
use serde_json::json;

use super::*;

#[tokio::test]
async fn old_renders_are_deleted_unless_named_or_recently_used() {
    let cluster = Cluster::lease().await;
    cluster.create(pool("worker")).await;
    let stranger = format!("rendered-worker-{}", "0".repeat(32));
    cluster.create(object(CONFIG, &stranger, json!({}))).await;
    let _machinist = start(&cluster).await;
    let render = async |number: usize| {
        let text = format!("n={number}");
        cluster.apply(argument("input", "worker", &text)).await;
        name_of(&wait_arguments(&cluster, "worker", &[&text]).await).to_owned()
    };

    let mut renders = vec![render(0).await];
    cluster.patch_status(POOL, "worker", json!({"configuration": {"name": renders[0]}})).await;
    for (number, annotation) in [(1, "currentConfig"), (2, "desiredConfig")] {
        renders.push(render(number).await);
        let key = format!("machineconfiguration.openshift.io/{annotation}");
        let metadata =
            json!({"name": format!("node-{number}"), "annotations": {key: renders[number]}});
        cluster.create(json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata})).await;
    }
    renders.push(render(3).await);
    let build = json!({"machineConfig": {"name": renders[3]}, "machineOSConfig": {"name": "worker"},
        "renderedImagePushSpec": "registry.example.com/os/worker:1"});
    cluster.create(object("MachineOSBuild", "build", build)).await;
    for number in 4..10 {
        renders.push(render(number).await);
    }
    let wait_kept = async |numbers: &[usize]| {
        let mut kept: BTreeSet<_> = numbers.iter().map(|&number| renders[number].clone()).collect();
        kept.extend([stranger.clone(), "input".to_owned()]);
        eventually_eq("the MachineConfigs", kept, async || {
            cluster
                .list(CONFIG)
                .await
                .iter()
                .map(|c| name_of(c).to_owned())
                .collect::<BTreeSet<_>>()
        })
        .await;
    };
    wait_kept(&[0, 1, 2, 3, 6, 7, 8, 9]).await;

    // Going back to a render makes it recent again.
    render(0).await;
    render(9).await;
    cluster.patch_status(POOL, "worker", json!({"configuration": {"name": renders[9]}})).await;
    wait_kept(&[0, 1, 2, 3, 7, 8, 9]).await;
    cluster.delete("MachineOSBuild", "build").await;
    wait_kept(&[0, 1, 2, 7, 8, 9]).await;
    cluster.patch("Node", "node-1", json!({"metadata": {"annotations": null}})).await;
    wait_kept(&[0, 2, 7, 8, 9]).await;
    cluster.delete("Node", "node-2").await;
    wait_kept(&[0, 7, 8, 9]).await;
    cluster.assert_at_rest().await;
}
