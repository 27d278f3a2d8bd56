//! The objects that the measures create.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use machinist_harness::{repository_root, sha256_digest};
use serde_json::{Value, json};

use crate::stage::NAMESPACE;

/// The namespace of the override example.
pub(crate) const OPTED_IN: &str = "overcommit";
pub(crate) const FILES_IN_A_CONFIG: usize = 5;

const VERSION: &str = "machineconfiguration.openshift.io/v1";
const ROLE: &str = "machineconfiguration.openshift.io/role";
pub(crate) const SECRET: &str = "registry-login";

pub(crate) fn example(name: &str) -> String {
    let text = fs::read_to_string(repository_root().join("manifests/examples").join(name));
    text.expect(name).replace("namespace: machinist", &format!("namespace: {NAMESPACE}"))
}

pub(crate) fn controller_config(base_image: &str) -> Value {
    json!({
        "apiVersion": VERSION, "kind": "ControllerConfig",
        "metadata": {
            "name": "machine-config-controller",
            "annotations": {"machineconfiguration.openshift.io/release-image-version": "4.22.0"},
        },
        "spec": {"baseOSContainerImage": base_image},
    })
}

pub(crate) fn pool_name(index: usize) -> String {
    format!("pool-{index:03}")
}

fn node_role(pool: &str) -> String {
    format!("node-role.kubernetes.io/{pool}")
}

pub(crate) fn pool(name: &str) -> Value {
    json!({
        "apiVersion": VERSION, "kind": "MachineConfigPool", "metadata": {"name": name},
        "spec": {
            "machineConfigSelector": {"matchLabels": {ROLE: name}},
            "nodeSelector": {"matchLabels": {node_role(name): ""}},
        },
    })
}

/// How many MachineConfigs a pool's render was made from.
pub(crate) fn sources_of(pool: &Value) -> usize {
    pool["spec"]["configuration"]["source"].as_array().map_or(0, Vec::len)
}

pub(crate) fn machine_config_name(pool: &str, index: usize) -> String {
    format!("50-{pool}-{index:04}")
}

/// Five files of `file_bytes` each, no two alike.
pub(crate) fn machine_config(pool: &str, index: usize, file_bytes: usize) -> Value {
    let name = machine_config_name(pool, index);
    let file = |number| {
        let path = format!("/etc/bench/{index}/{number}.conf");
        let line = sha256_digest(format!("{pool}{path}").as_bytes()) + "\n";
        let contents = &line.repeat(file_bytes.div_ceil(line.len()))[..file_bytes];
        let source = format!("data:;base64,{}", BASE64_STANDARD.encode(contents));
        json!({"path": path, "mode": 0o644, "contents": {"source": source}})
    };
    let files: Vec<_> = (0..FILES_IN_A_CONFIG).map(file).collect();
    json!({
        "apiVersion": VERSION, "kind": "MachineConfig",
        "metadata": {"name": name, "labels": {ROLE: pool}},
        "spec": {"config": {"ignition": {"version": "3.5.0"}, "storage": {"files": files}}},
    })
}

pub(crate) fn registry_secret() -> Value {
    json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": {"name": SECRET},
        "type": "kubernetes.io/dockerconfigjson",
        "stringData": {".dockerconfigjson": r#"{"auths": {}}"#},
    })
}

pub(crate) fn os_config(pool: &str, registry: &str) -> Value {
    json!({
        "apiVersion": VERSION, "kind": "MachineOSConfig", "metadata": {"name": pool},
        "spec": {
            "machineConfigPool": {"name": pool},
            "imageBuilder": {"imageBuilderType": "Job"},
            "baseImagePullSecret": {"name": SECRET},
            "renderedImagePushSecret": {"name": SECRET},
            "renderedImagePushSpec": format!("{registry}/os/{pool}:latest"),
        },
    })
}

pub(crate) fn image_of(os_config: &Value) -> Option<&str> {
    os_config["status"]["currentImagePullSpec"].as_str()
}

pub(crate) fn rollout_policy(pool: &str, rollout: Value) -> Value {
    json!({
        "apiVersion": "machinist.dev/v1alpha1", "kind": "MachineOSPolicy",
        "metadata": {"name": pool}, "spec": {"rollout": rollout},
    })
}

/// The image that was last handed to a pool's nodes.
pub(crate) fn target_of(pool: &Value) -> Option<String> {
    let record = pool["metadata"]["annotations"]["machinist.dev/rollout"].as_str()?;
    let record: Value = serde_json::from_str(record).unwrap();
    record["target"]["reference"].as_str().map(str::to_owned)
}

pub(crate) fn node_name(pool: &str, index: usize) -> String {
    format!("{pool}-node-{index}")
}

/// A [`node`] with the rest of what a kubelet reports, and one of three zones.
pub(crate) fn ready_node(pool: &str, index: usize) -> Value {
    let condition = |(kind, status): (&str, &str)| {
        json!({
            "type": kind, "status": status, "reason": format!("Kubelet{kind}{status}"),
            "message": format!("kubelet is posting the status {status} for {kind}"),
            "lastHeartbeatTime": "2026-01-01T00:00:00Z", "lastTransitionTime": "2026-01-01T00:00:00Z",
        })
    };
    let pressures = ["MemoryPressure", "DiskPressure", "PIDPressure"].map(|kind| (kind, "False"));
    let conditions =
        Vec::from_iter(pressures.into_iter().chain([("Ready", "True")]).map(condition));
    let resources =
        json!({"cpu": "16", "memory": "64Gi", "ephemeral-storage": "200Gi", "pods": "110"});
    let (mut node, id) = (node(pool, index), format!("{index:032x}"));
    let more = json!({
        "metadata": {"labels": {"topology.kubernetes.io/zone": format!("east-{}", index % 3)}},
        "spec": {"providerID": format!("cloud:///east/{id}")},
        "status": {
            "conditions": conditions, "capacity": resources, "allocatable": resources,
            "addresses": [
                {"type": "InternalIP", "address": format!("10.0.{}.{}", index / 256, index % 256)},
                {"type": "Hostname", "address": node_name(pool, index)},
            ],
            "nodeInfo": {
                "architecture": "amd64", "operatingSystem": "linux", "osImage": "Fedora Linux 43",
                "kernelVersion": "6.17.1-300.fc43.x86_64", "kubeletVersion": "v1.34.1",
                "containerRuntimeVersion": "cri-o://1.34.1", "machineID": id, "systemUUID": id,
            },
        },
    });
    json_patch::merge(&mut node, &more);
    node
}

/// With the labels, annotations and list of images that make a real one large.
pub(crate) fn node(pool: &str, index: usize) -> Value {
    let name = node_name(pool, index);
    let image = |number: u8| {
        let reference = format!("registry.invalid/app@{}", sha256_digest(&[number]));
        json!({"names": [reference], "sizeBytes": 100_000_000})
    };
    json!({
        "apiVersion": "v1", "kind": "Node",
        "metadata": {
            "name": name,
            "labels": {
                node_role(pool): "", "kubernetes.io/hostname": name,
                "kubernetes.io/arch": "amd64", "kubernetes.io/os": "linux",
                "node.kubernetes.io/instance-type": "large",
                "topology.kubernetes.io/region": "east", "topology.kubernetes.io/zone": "east-1",
            },
            "annotations": {
                "node.alpha.kubernetes.io/ttl": "0",
                "volumes.kubernetes.io/controller-managed-attach-detach": "true",
            },
        },
        "status": {"images": (0..20).map(image).collect::<Vec<_>>()},
    })
}

pub(crate) fn opted_in_namespace(name: &str) -> Value {
    let labels =
        json!({"clusterresourceoverrides.admission.autoscaling.openshift.io/enabled": "true"});
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})
}

pub(crate) fn limit_range(namespace: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "LimitRange",
        "metadata": {"name": "bounds", "namespace": namespace},
        "spec": {"limits": [{
            "type": "Container",
            "min": {"cpu": "10m", "memory": "16Mi"}, "max": {"cpu": "8", "memory": "8Gi"},
        }]},
    })
}

/// An application and its sidecar.
pub(crate) fn pod() -> Value {
    let container = |name: &str, cpu: &str, memory: &str| {
        json!({
            "name": name, "image": format!("registry.invalid/{name}:1"),
            "env": [{"name": "LOG_LEVEL", "value": "info"}], "ports": [{"containerPort": 8080}],
            "resources": {"limits": {"cpu": cpu, "memory": memory}},
        })
    };
    json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"generateName": "web-", "labels": {"app": "web"}},
        "spec": {"containers": [container("app", "2", "512Mi"), container("proxy", "1", "128Mi")]},
    })
}
