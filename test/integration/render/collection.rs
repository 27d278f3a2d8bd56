use std::collections::BTreeSet;
use std::time::Duration;

use machinist_harness::{Cluster, Machinist, Request, consistently, eventually_eq};
use serde_json::{Value, json};

use super::*;

async fn numbered_render(cluster: &Cluster, number: usize) -> String {
    let text = format!("n={number}");
    cluster.apply(argument("input", "worker", &text)).await;
    name_of(&wait_arguments(cluster, "worker", &[&text]).await).to_owned()
}

fn node(name: &str, annotation: &str, render: &str) -> Value {
    let annotations = json!({format!("machineconfiguration.openshift.io/{annotation}"): render});
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "annotations": annotations}})
}

#[tokio::test]
async fn old_renders_are_deleted_unless_named_or_recently_used() {
    let cluster = Cluster::lease().await;
    let uid = cluster.create(pool("worker")).await["metadata"]["uid"].take();
    // As the Go original would have left it.
    let stranger = format!("rendered-worker-{}", "0".repeat(32));
    let mut foreign = object(CONFIG, &stranger, json!({}));
    let version = foreign["apiVersion"].clone();
    let owner = json!({"apiVersion": version, "kind": POOL, "name": "worker", "uid": uid, "controller": true});
    foreign["metadata"]["ownerReferences"] = json!([owner]);
    cluster.create(foreign).await;
    let _machinist = start(&cluster).await;
    let render = async |number| numbered_render(&cluster, number).await;

    let mut renders = vec![render(0).await];
    cluster.patch_status(POOL, "worker", json!({"configuration": {"name": renders[0]}})).await;
    for (number, annotation) in [(1, "currentConfig"), (2, "desiredConfig")] {
        renders.push(render(number).await);
        cluster.create(node(&format!("node-{number}"), annotation, &renders[number])).await;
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

/// Grants the documented rights but for watching nodes, so that the cache of nodes stays as it began.
async fn grant_all_but_watching_nodes(cluster: &Cluster, user: &str) {
    let group = "machineconfiguration.openshift.io";
    let rules = [
        (group, "machineconfigs", "get list watch create patch delete"),
        (group, "machineconfigpools", "list watch patch"),
        (group, "machineconfigpools/status", "patch"),
        (group, "machineconfigpools/finalizers", "update"),
        (
            group,
            "controllerconfigs machineosbuilds kubeletconfigs containerruntimeconfigs",
            "list watch",
        ),
        ("events.k8s.io", "events", "create patch"),
        ("coordination.k8s.io", "leases", "list watch"),
        ("", "nodes", "list"),
    ];
    let words = |text: &'static str| Vec::from_iter(text.split(' '));
    let rules = rules.map(|(group, resources, verbs)| {
        json!({"apiGroups": [group], "resources": words(resources), "verbs": words(verbs)})
    });
    let (version, metadata) = ("rbac.authorization.k8s.io/v1", json!({"name": user}));
    let role =
        json!({"apiVersion": version, "kind": "ClusterRole", "metadata": metadata, "rules": rules});
    let binding = json!({"apiVersion": version, "kind": "ClusterRoleBinding", "metadata": metadata,
        "roleRef": {"kind": "ClusterRole", "name": user}, "subjects": [{"kind": "User", "name": user}]});
    cluster.create(role).await;
    cluster.create(binding).await;
}

#[tokio::test]
async fn a_render_in_use_survives_a_stale_cache() {
    let cluster = Cluster::lease().await;
    grant_all_but_watching_nodes(&cluster, "renderer").await;
    cluster.create(pool("worker")).await;
    let _machinist = Machinist::launcher(env!("CARGO_BIN_EXE_machinist"), &cluster)
        .kubeconfig(cluster.kubeconfig_for_user("renderer"))
        .args(&["--controllers=render", "--leader-elect=false"])
        .start()
        .await;

    let in_use = numbered_render(&cluster, 0).await;
    let audit = cluster.audit_from_now();
    cluster.create(node("unseen", "currentConfig", &in_use)).await;
    let unused = numbered_render(&cluster, 1).await;
    for number in 2..6 {
        numbered_render(&cluster, number).await;
    }
    cluster.wait_gone(CONFIG, &unused).await;
    consistently(Duration::from_secs(1), "the render stays", async || {
        cluster.get_opt(CONFIG, &in_use).await.map(drop).ok_or("it is gone")
    })
    .await;

    let mut lists = audit.requests_by("machinist");
    lists.retain(|request| request.resource == "nodes" && request.verb == "list");
    // After a failed watch, an informer lists one object to compare versions.
    lists.retain(|request| !request.uri.split(['?', '&']).any(|part| part == "limit=1"));
    let is_collectors = |request: &Request| request.user_agent.contains("render-collector");
    assert!(
        !lists.is_empty() && lists.iter().all(is_collectors),
        "the cache was not stale: {lists:?}"
    );
}

#[tokio::test]
async fn a_render_that_is_made_again_keeps_its_place_among_the_recently_used() {
    let cluster = Cluster::lease().await;
    cluster.create(pool("worker")).await;
    let _machinist = start(&cluster).await;
    numbered_render(&cluster, 0).await;
    let render = numbered_render(&cluster, 1).await;
    let annotations = cluster.get(CONFIG, &render).await["metadata"]["annotations"].take();
    assert_eq!(annotations["machinist/selected-at-generation"], "2");
    let is_whole = |render: &Value| render["metadata"]["annotations"] == annotations;

    cluster.delete(CONFIG, &render).await;
    cluster.wait_for(CONFIG, &render, is_whole).await;
    cluster.patch(CONFIG, &render, json!({"metadata": {"annotations": null}})).await;
    cluster.wait_for(CONFIG, &render, is_whole).await;

    // A later generation of the pool is no new turn to its render.
    cluster.patch(POOL, "worker", json!({"spec": {"paused": true}})).await;
    cluster.assert_at_rest().await;
    assert!(is_whole(&cluster.get(CONFIG, &render).await));
}
