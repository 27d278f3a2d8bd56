//! A release with `rollout.enabled`: its agent's pod, and the drain of a real kubelet's pods.

use std::fs;
use std::path::{Path, PathBuf};

use machinist_harness::{Crds, SimulatedAgents, condition, output};

use super::helm::Helm;
use super::*;
use crate::build::pool::POOL;
use crate::build::{base_with_shell, enforce_pod_security};

const RECORD: &str = "MachineOSNode";
const WORKLOADS: &str = include_str!("../../data/chart/workloads.yaml");

#[tokio::test]
async fn the_agent_reports_and_the_node_is_drained_and_given_back() {
    let node = Node::lease_with(Crds::None).await;
    let (helm, host) = (Helm::new(&node), node.registry().host());
    let mut values = json!({
        "image": {"repository": format!("{host}/machinist"), "tag": "e2e"},
        "render": {"baseImage": base_with_shell(&node).await},
        "build": {"insecureRegistries": [host]},
        "rollout": {"enabled": true},
        // Its two pods have a budget, and no second node to go to.
        "resourceOverride": {"enabled": false},
        "metrics": monitoring::prepare(&node).await,
    });
    let chart = helm.package();
    enforce_pod_security(&node, "baseline").await;
    let refusal = helm.deploy("install", &chart, &values).await.unwrap_err();
    assert!(refusal.contains("pod-security.kubernetes.io/enforce=privileged"), "{refusal}");
    enforce_pod_security(&node, "privileged").await;
    helm.deploy("install", &chart, &values).await.unwrap();
    let apps = start_workloads(&node).await;

    let pool = Pool::create(&node, "worker", "", format!("{host}/rollout")).await;
    let _member = Member::of(&node, "worker").await;
    let first = pool.first_build().await;
    let as_it_was = marks(&node).await;
    assert_eq!(node.list_labelled("Pod", AGENTS).await, [Value::Null; 0]);
    pool.set_policy(json!({"rollout": {"canary": {"soak": "0s"}}})).await;
    check_real_agent(&node).await;
    monitoring::check_rollouts(&node, &monitoring::start(&node).await).await;

    let (guarded, daemon) = (pod(&apps, "guarded").await, pod(&apps, "daemon").await);
    let managers = node.list_labelled("Pod", MANAGERS).await;
    let agents = simulate_agent(&node).await;
    wait_blocked(&node, &guarded).await;
    assert_eq!(pod(&apps, "guarded").await["metadata"]["uid"], guarded["metadata"]["uid"]);

    set_budget(&apps, 1).await;
    node.wait_for(RECORD, NODE, |it| it["spec"]["request"]["action"] == "Reboot").await;
    let mut running = apps.list("Pod").await;
    // The kubelet removes a pod's object a moment after it reports the pod's end.
    let has_ended = |pod: &Value| matches!(&*text(&pod["status"]["phase"]), "Succeeded" | "Failed");
    running.retain(|pod| pod["spec"]["nodeName"] == NODE && !has_ended(pod));
    assert_eq!(running.iter().map(name).collect::<Vec<_>>(), [name(&daemon)]);
    assert_eq!(node.get("Node", NODE).await["spec"]["unschedulable"], true);
    // The managers have no other node, so their budget allows only one of them to go.
    let evictions = node.audit().writes();
    let was_evicted = |pod: &Value| {
        evictions
            .iter()
            .any(|it| it.subresource == "eviction" && it.name == name(pod) && it.code == 201)
    };
    assert!(was_evicted(&guarded) && managers.iter().any(was_evicted) && !was_evicted(&daemon));

    set_budget(&apps, 0).await;
    agents.script(NODE, |host| host.holds_reboot = false);
    node.wait_condition(POOL, "worker", "Updated", "True").await;
    assert_eq!(node.get(RECORD, NODE).await["status"]["booted"]["reference"], first.image);
    assert_eq!(marks(&node).await["spec"], as_it_was["spec"]);
    let guarded = pod(&apps, "guarded").await;

    pool.edit(&first, "two").await;
    wait_blocked(&node, &guarded).await;
    values["rollout"]["enabled"] = json!(false);
    let refusal = helm.deploy("upgrade", &chart, &values).await.unwrap_err();
    assert!(refusal.contains("remove spec.rollout"), "{refusal}");
    helm.run("uninstall", &["--wait"]).await.unwrap();

    assert_eq!(marks(&node).await, as_it_was);
    assert_eq!(node.list(RECORD).await, [Value::Null; 0]);
    assert_eq!(condition(&node.get(POOL, "worker").await, "Updating"), &Value::Null);
    for kept in [guarded, daemon] {
        assert_eq!(apps.get("Pod", &name(&kept)).await["status"]["phase"], "Running");
    }
    assert_nothing_forbidden(&node, node.namespace(), "machinist-agent");
}

/// All that a rollout writes on the Node.
async fn marks(node: &Node) -> Value {
    let object = node.get("Node", NODE).await;
    let metadata = &object["metadata"];
    json!({"labels": metadata["labels"], "annotations": metadata["annotations"], "spec": object["spec"]})
}

async fn start_workloads(node: &Node) -> Api {
    let apps = node.create_namespace("apps").await;
    apps.apply_yaml(WORKLOADS).await;
    apps
}

/// Waits for a workload's ready pod.
async fn pod(apps: &Api, workload: &str) -> Value {
    eventually(&format!("a pod of {workload} is ready"), async || {
        let pods = apps.list_labelled("Pod", &format!("app={workload}")).await;
        pods.into_iter().find(|pod| condition(pod, "Ready")["status"] == "True").ok_or("none")
    })
    .await
}

async fn set_budget(apps: &Api, pods: u32) {
    apps.patch("PodDisruptionBudget", "careful", json!({"spec": {"maxUnavailable": pods}})).await;
}

async fn wait_blocked(node: &Node, pod: &Value) {
    let is_blocked = |record: &Value| {
        let message = record["spec"]["waitingFor"]["message"].as_str().unwrap_or_default();
        record["spec"]["step"] == "Draining"
            && message.contains(&name(pod))
            && message.contains("careful")
    };
    let record = node.wait_for(RECORD, NODE, is_blocked).await;
    assert_eq!(record["spec"]["waitingFor"]["reason"], "DrainBlocked");
    assert_eq!(node.get("Node", NODE).await["spec"]["unschedulable"], true);
}

/// The folder in /proc of the process whose arguments hold `words`, in this test's network.
fn process(words: &str) -> PathBuf {
    let network = fs::read_link("/proc/self/ns/net").unwrap();
    let mut folders = fs::read_dir("/proc").unwrap().map(|entry| entry.unwrap().path());
    let is_it = |folder: &PathBuf| {
        let arguments = fs::read_to_string(folder.join("cmdline")).unwrap_or_default();
        arguments.replace('\0', " ").contains(words)
            && fs::read_link(folder.join("ns/net")).is_ok_and(|it| it == network)
    };
    folders.find(is_it).unwrap_or_else(|| panic!("no process runs `{words}`"))
}

async fn check_real_agent(node: &Node) {
    let record = node.wait_for(RECORD, NODE, |it| it["status"]["unsupported"].is_object()).await;
    assert_eq!(record["status"]["unsupported"]["reason"], "BootcMissing");
    let real = node.get("Node", NODE).await;
    assert_eq!(record["status"]["bootID"], real["status"]["nodeInfo"]["bootID"]);
    node.wait_for(RECORD, NODE, |it| it["spec"]["waitingFor"]["reason"] == "Unsupported").await;
    assert_eq!(real["spec"]["unschedulable"], Value::Null);

    let (agent, kubelet) = (process("machinist agent --node-name=node "), process("kubelet --"));
    let mounts = |folder: &Path| fs::read_link(folder.join("ns/mnt")).unwrap();
    assert_eq!(mounts(&agent), mounts(&kubelet));
    assert_ne!(mounts(&agent), mounts(Path::new("/proc/self")));
    let mut find = std::process::Command::new("find");
    let written = output(find.current_dir(kubelet.join("root/run")).args([".", "-xdev"]));
    assert!(written.contains("./changes/var/lib/kubelet\n"), "{written}");
    let ours: Vec<_> = written.lines().filter(|path| path.contains("machinist")).collect();
    assert_eq!(ours, [""; 0]);
}

/// Takes the real agent away, and adds a second Node, without which there would be no drain.
async fn simulate_agent(node: &Node) -> SimulatedAgents {
    let nowhere = json!({"spec": {"template": {"spec": {"nodeSelector": {"nowhere": ""}}}}});
    node.patch("DaemonSet", "machinist-agent", nowhere).await;
    node.wait_list("Pod", |pods| !pods.iter().any(|pod| name(pod).starts_with("machinist-agent")))
        .await;
    let spec = json!({"taints": [{"key": "no-kubelet", "effect": "NoSchedule"}]});
    node.create(
        json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "other"}, "spec": spec}),
    )
    .await;
    // The kubelet does not restart, so its boot ID must go on matching the agent's.
    let boot_id = text(&node.get("Node", NODE).await["status"]["nodeInfo"]["bootID"]);
    let agents = SimulatedAgents::start(node, &format!("example.com/os@sha256:{:064}", 0));
    agents
        .script_all(|host| (host.fixed_boot_id, host.holds_reboot) = (Some(boot_id.clone()), true));
    agents
}
