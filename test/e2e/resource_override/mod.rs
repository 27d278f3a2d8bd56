//! The webhook in real pods, which the API server calls through their Service.

#[path = "../../integration/resource_override/helpers.rs"]
pub(crate) mod helpers;

use machinist_harness::{Api, Node, condition};
use serde_json::{Value, json};

use self::helpers::*;

const LIFETIME: &str = "--webhook-certificate-lifetime=60s";

async fn label_own_namespace(node: &Node, pod_security: &str) {
    let labels = json!({"pod-security.kubernetes.io/enforce": pod_security, OPT_IN: "true"});
    namespace(node, node.namespace(), &labels).await;
}

async fn wait_enforced(node: &Node) -> Api {
    set_memory_percent(node, 50).await;
    node.wait_condition(CRO, "cluster", FAILURE, "False").await;
    let apps = opted_in(node, "apps").await;
    wait_memory_request(&apps, "500Mi").await;
    apps
}

#[tokio::test]
async fn no_pod_escapes_or_is_refused_through_an_edit_a_rotation_and_a_roll_to_another_port() {
    let node = Node::lease().await;
    label_own_namespace(&node, "restricted").await;
    let image = node.machinist_image().await;
    let launcher = operator(&node, &["--operand-image", &image, LIFETIME]).await;
    let first = launcher.clone().args(&["--operand-port=9400"]).start().await;
    let apps = wait_enforced(&node).await;

    let changes = async {
        set_memory_percent(&node, 30).await;
        wait_memory_request(&apps, "300Mi").await;

        let old = node.get("Secret", SECRET).await;
        node.delete("Secret", SECRET).await;
        wait_rotated(&node, &old).await;

        let old = node.get("Secret", SECRET).await;
        let old_pods: Vec<_> =
            node.list("Pod").await.iter().map(|pod| pod["metadata"]["uid"].clone()).collect();
        assert_eq!(old_pods.len(), 2);
        first.terminate().await;

        let absent = format!("--operand-image={}/machinist:absent", node.registry().host());
        let stalled = operator(&node, &[&absent, LIFETIME]).await.start().await;
        let names_cause = |owner: &Value| {
            condition(owner, FAILURE)["message"].as_str().is_some_and(|it| it.contains("ImagePull"))
        };
        let owner = node.wait_for(CRO, "cluster", names_cause).await;
        assert_eq!(condition(&owner, "Available")["status"], "True");
        stalled.terminate().await;

        let _second = launcher.clone().args(&["--operand-version=next"]).start().await;
        let owner =
            node.wait_for(CRO, "cluster", |owner| owner["status"]["version"] == "next").await;
        assert_eq!(condition(&owner, "Available")["status"], "True");
        let is_new = |pod: &Value| !old_pods.contains(&pod["metadata"]["uid"]);
        let pods = node.wait_list("Pod", |pods| pods.iter().all(is_new)).await;
        assert_eq!(pods[0]["spec"]["containers"][0]["ports"][0]["containerPort"], 10250);

        // This one comes with age.
        wait_rotated(&node, &old).await;
    };
    let create = async || {
        let created = apps.create(pod()).await;
        assert!(
            ["300Mi", "500Mi"].contains(&&*memory_request(&created)),
            "a pod escaped: {created}"
        );
        apps.delete("Pod", created["metadata"]["name"].as_str().unwrap()).await;
    };
    throughout(create, changes).await;

    assert!(spawn_cleanup(&node).await.wait_exit().await.success());
    // The kubelet removes a pod's object a moment after it reports the pod's end.
    for pod in node.list("Pod").await {
        assert_eq!(pod["status"]["phase"], "Succeeded");
    }
    assert_eq!(admitted(&apps, pod()).await, "1000Mi");
    node.wait_list("Pod", <[Value]>::is_empty).await;
    assert_nothing_forbidden(&node);
}

#[tokio::test]
async fn a_daemon_set_serves_from_the_host_network_and_goes_with_its_resource() {
    let node = Node::lease().await;
    label_own_namespace(&node, "privileged").await;
    let control_plane =
        json!({"metadata": {"labels": {"node-role.kubernetes.io/control-plane": ""}}});
    node.patch(
        "Node",
        node.list("Node").await[0]["metadata"]["name"].as_str().unwrap(),
        control_plane,
    )
    .await;
    let args = ["--operand-kind=daemonset", "--operand-image", &node.machinist_image().await];
    let _machinist = operator(&node, &args).await.start().await;
    let apps = wait_enforced(&node).await;
    assert_eq!(node.list("Pod").await[0]["status"]["podIP"], node.address());
    node.assert_at_rest().await;
    assert_nothing_forbidden(&node);

    node.delete(CRO, "cluster").await;
    wait_memory_request(&apps, "1000Mi").await;
    node.wait_list("Pod", <[Value]>::is_empty).await;
}
