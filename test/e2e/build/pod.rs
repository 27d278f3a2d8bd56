//! A Job's pod under the confinement, and on the nodes, that clusters have.

use std::path::Path;

use machinist_harness::{Machinist, Node};
use serde_json::{Value, json};

use super::pool::{Pool, steps, text};
use super::{enforce_pod_security, start, verdict};

const CRI_O_CAPABILITIES: [&str; 9] = [
    "CHOWN",
    "DAC_OVERRIDE",
    "FSETID",
    "FOWNER",
    "SETGID",
    "SETUID",
    "SETPCAP",
    "NET_BIND_SERVICE",
    "KILL",
];

async fn start_build(node: &Node, level: &str, context: Value) -> (Machinist, Pool) {
    enforce_pod_security(node, level).await;
    let flag = format!("--build-security-context={context}");
    let (machinist, pool, _) = start(node, node.registry().host(), &[&flag]).await;
    pool.configure(steps("FROM configs AS final\nRUN echo a > /usr/a && chown 5:6 /usr/a")).await;
    (machinist, pool)
}

async fn assert_builds(level: &str, context: Value) {
    let node = Node::lease().await;
    let _running = start_build(&node, level, context).await;
    let ready = verdict(&node).await;
    assert_eq!(ready["status"], "True", "{}", text(&ready["message"]));
}

async fn assert_advises(context: Value, remedy: &str) {
    let node = Node::lease().await;
    let _running = start_build(&node, "baseline", context).await;
    let message = text(&verdict(&node).await["message"]);
    assert!(message.contains(&format!("Set {remedy}")), "{message}");
    assert!(message.contains("--build-security-context"), "{message}");
    assert_eq!(node.list("Pod").await.len(), 1, "another attempt would be in vain");
}

#[tokio::test]
async fn cri_os_capabilities_lack_only_setfcap() {
    let only = |add: &[&str]| json!({"capabilities": {"drop": ["ALL"], "add": add}});
    assert_advises(only(&CRI_O_CAPABILITIES), "capabilities.add: [SETFCAP").await;
    assert_builds("baseline", only(&[&CRI_O_CAPABILITIES[..], &["SETFCAP"]].concat())).await;
}

#[tokio::test]
async fn the_runtimes_seccomp_profile_must_be_lifted() {
    let profile = |type_| json!({"seccompProfile": {"type": type_}});
    assert_advises(profile("RuntimeDefault"), "seccompProfile.type: Unconfined").await;
    assert_builds("privileged", json!({})).await;
}

/// containerd's AppArmor profile denies mounts in this way. The node may have no AppArmor.
#[tokio::test]
async fn a_pod_that_may_not_mount_is_tried_once() {
    let state = std::env::var("MACHINIST_NODE").unwrap();
    let folder = Path::new(&state).join("host/var/lib/kubelet/seccomp");
    let rule = json!({"names": ["mount"], "action": "SCMP_ACT_ERRNO", "errnoRet": 13});
    let profile = json!({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [rule]});
    std::fs::create_dir_all(&folder).unwrap();
    std::fs::write(folder.join("no-mount.json"), profile.to_string()).unwrap();
    let profile = json!({"type": "Localhost", "localhostProfile": "no-mount.json"});
    assert_advises(json!({"seccompProfile": profile}), "seccompProfile.type: Unconfined").await;
}

#[tokio::test]
async fn a_job_runs_on_the_chosen_node_with_overlay_storage() {
    let node = Node::lease().await;
    enforce_pod_security(&node, "baseline").await;
    let taints = json!({"taints": [{"key": "builder", "effect": "NoSchedule"}]});
    node.patch(
        "Node",
        "node",
        json!({"metadata": {"labels": {"role": "builder"}}, "spec": taints}),
    )
    .await;
    let flags = [
        "--build-node-selector=role=builder",
        r#"--build-toleration={"key": "builder", "operator": "Exists"}"#,
    ];
    let (_machinist, pool, _) = start(&node, node.registry().host(), &flags).await;
    pool.configure(steps(
        "FROM configs AS final
RUN grep ' / / ' /proc/self/mountinfo > /usr/root",
    ))
    .await;
    let jobs = node.wait_list("Job", |jobs| !jobs.is_empty()).await;
    node.wait_list("Pod", |pods| pods.iter().any(|pod| pod["spec"]["nodeName"] == "node")).await;
    // The next test gets the same Node object.
    let plain = json!({"metadata": {"labels": {"role": null}}, "spec": {"taints": null}});
    node.patch("Node", "node", plain).await;
    let pod = &jobs[0]["spec"]["template"]["spec"];
    assert_eq!(pod["nodeSelector"]["role"], "builder");
    let container = &pod["containers"][0];
    assert_eq!(container["securityContext"]["capabilities"], json!({"add": ["SETFCAP"]}));
    assert!(text(&container["resources"]["requests"]["ephemeral-storage"]).ends_with("Mi"));

    let ready = verdict(&node).await;
    assert_eq!(ready["status"], "True", "{}", text(&ready["message"]));
    let image = node.registry().pull(&pool.wait_ready().await.image).await;
    assert!(image.text("/usr/root").contains(" - overlay "), "{}", image.text("/usr/root"));
}
