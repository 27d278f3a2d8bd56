//! Plays the nodes' kubelets and firmware, and the controllers of their pods.
//!
//! Each node has a DaemonSet's pod, and a pod that can run nowhere else. A budget lets one of the
//! latter be missing, so a node can be drained only once the one before it has its pod back.

use std::sync::Arc;
use std::time::Duration;

use machinist_harness::Api;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::machine::{BROKEN, blocking};
use super::{Machine, WORKER};
use crate::pool::{CONFIG, MOTD, key, name};
use crate::world::World;

const APP: &str = "app";
const TICK: Duration = Duration::from_millis(50);
/// How long a shutdown takes, and a boot. A restarted agent has time to act in the former.
const DOWNTIME: Duration = Duration::from_millis(300);

pub(super) async fn register(api: &Api, machines: &[Arc<Machine>]) {
    for kind in ["ReplicaSet", "DaemonSet"] {
        let labels = json!({APP: kind});
        let spec = json!({"containers": [{"name": APP, "image": APP}]});
        let template = json!({"metadata": {"labels": labels}, "spec": spec});
        let spec = json!({"selector": {"matchLabels": labels}, "template": template});
        let metadata = json!({"name": APP});
        api.create(
            json!({"apiVersion": "apps/v1", "kind": kind, "metadata": metadata, "spec": spec}),
        )
        .await;
    }
    api.create(json!({
        "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": APP},
        "spec": {"maxUnavailable": 1, "selector": {"matchLabels": {APP: "ReplicaSet"}}},
    }))
    .await;
    for machine in machines {
        let labels = json!({key("role"): WORKER, "kubernetes.io/arch": "amd64"});
        let metadata = json!({"name": machine.name, "labels": labels});
        api.create(json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata})).await;
        // Admission has tainted it as not ready.
        api.patch("Node", machine.name, json!({"spec": {"taints": null}})).await;
        create_pod(api, "DaemonSet", machine).await;
        start(api, machine).await;
    }
    tend_pods(api, machines).await;
}

/// Carries out what the manager and the agents ask for, for as long as this is polled.
pub(crate) async fn run_kubelets(world: &World) -> std::convert::Infallible {
    let (mut seen_pods, mut seen_config) = (None, None);
    loop {
        sleep(TICK).await;
        let machines = world.machines();
        if let Some(machine) = machines.iter().find(|it| it.host.is_reboot_requested()) {
            sleep(DOWNTIME).await;
            world.proxy.invariants.note_reboot(machine);
            let _servers = world.servers.lock().await;
            reboot(world, machine).await;
        }
        let has_news = |resources: &[&str], seen: &mut _| {
            let last = Some(world.proxy.ledger.lock().last_write(|it| resources.contains(&it)));
            !machines.is_empty() && std::mem::replace(seen, last) != last
        };
        if has_news(&["nodes", "pods"], &mut seen_pods) {
            let _servers = world.servers.lock().await;
            tend_pods(&world.cluster, &machines).await;
        }
        if has_news(&["machineosconfigs"], &mut seen_config) {
            let _servers = world.servers.lock().await;
            let config = world.cluster.get(CONFIG, WORKER).await;
            for machine in &machines {
                if let Some(image) = config["status"]["currentImagePullSpec"].as_str() {
                    machine.learn(world, image).await;
                }
            }
        }
    }
}

pub(super) async fn reboot(world: &World, machine: &Arc<Machine>) {
    world.proxy.note(&format!("{} reboots", machine.name));
    machine.kill_agent();
    report_node(&world.cluster, machine, "Unknown").await;
    let rebooting = machine.clone();
    let reboot = blocking(move || rebooting.host.reboot());
    tokio::join!(reboot, sleep(DOWNTIME));
    *machine.has_had_trouble.lock() |= machine.host.read(MOTD).as_deref() == Some(BROKEN);
    start(&world.cluster, machine).await;
}

async fn start(api: &Api, machine: &Machine) {
    machine.start_agent();
    report_node(api, machine, "True").await;
    report_pod(api, "DaemonSet", machine).await;
}

async fn report_node(api: &Api, machine: &Machine, ready: &str) {
    let conditions = json!([{"type": "Ready", "status": ready}]);
    let info = json!({"bootID": machine.host.boot_id(), "architecture": "amd64"});
    api.patch_status("Node", machine.name, json!({"conditions": conditions, "nodeInfo": info}))
        .await;
}

fn pod_name(owner: &str, machine: &Machine) -> String {
    format!("{}-{}", owner.to_lowercase(), machine.name)
}

async fn create_pod(api: &Api, kind: &str, machine: &Machine) {
    let uid = api.get(kind, APP).await["metadata"]["uid"].take();
    let owner =
        json!({"apiVersion": "apps/v1", "kind": kind, "name": APP, "uid": uid, "controller": true});
    let name = pod_name(kind, machine);
    api.create(json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": name, "labels": {APP: kind}, "ownerReferences": [owner]},
        "spec": {"nodeName": machine.name, "containers": [{"name": APP, "image": APP}]},
    }))
    .await;
}

async fn report_pod(api: &Api, owner: &str, machine: &Machine) {
    let container = json!({
        "name": APP, "image": APP, "imageID": APP, "ready": true, "restartCount": 0,
        "containerID": format!("test://{}", machine.host.boot_id()), "state": {"running": {}},
    });
    let conditions = json!([{"type": "Ready", "status": "True"}]);
    let status =
        json!({"phase": "Running", "conditions": conditions, "containerStatuses": [container]});
    api.patch_status("Pod", &pod_name(owner, machine), status).await;
}

/// Ends the pods that were evicted, starts them again where that is allowed, and counts them.
async fn tend_pods(api: &Api, machines: &[Arc<Machine>]) {
    // Read first, so that an eviction in between makes the write of the count fail.
    let budget = api.get("PodDisruptionBudget", APP).await;
    let (pods, nodes, mut healthy) = (api.list("Pod").await, api.list("Node").await, 0);
    for (machine, node) in machines.iter().zip(&nodes) {
        let wanted = pod_name("ReplicaSet", machine);
        let pod = pods.iter().find(|pod| name(pod) == wanted);
        let is_running = pod.is_some_and(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        if pod.is_some() && !is_running {
            api.try_delete("Pod", &wanted, json!({"gracePeriodSeconds": 0})).await.unwrap();
        }
        let starts = !is_running && node["spec"]["unschedulable"] != true;
        if starts {
            create_pod(api, "ReplicaSet", machine).await;
            report_pod(api, "ReplicaSet", machine).await;
        }
        healthy += usize::from(is_running || starts);
    }
    let desired = machines.len() - 1;
    let status = json!({
        "observedGeneration": 1, "expectedPods": machines.len(), "currentHealthy": healthy,
        "desiredHealthy": desired, "disruptionsAllowed": healthy.saturating_sub(desired),
        "disruptedPods": Value::Null,
    });
    let version = json!({"resourceVersion": budget["metadata"]["resourceVersion"]});
    let patch = json!({"metadata": version, "status": status});
    if let Err(error) = api.try_patch("PodDisruptionBudget", &format!("{APP}/status"), patch).await
    {
        assert_eq!(error.code, 409, "cannot count the pods: {error}");
    }
}
