//! Pools and MachineConfigs for tests, and ways to wait for a render.

use machinist_harness::{Cluster, Machinist, condition};
use serde_json::{Value, json};

pub(crate) const POOL: &str = "MachineConfigPool";
pub(crate) const CONFIG: &str = "MachineConfig";
pub(crate) const ROLE: &str = "machineconfiguration.openshift.io/role";
pub(crate) const BASE_IMAGE: &str = "registry.example.com/os/base:1";

/// Runs the render controller alone.
pub(crate) async fn start(cluster: &Cluster) -> Machinist {
    let flags = ["--controllers=render", "--base-image", BASE_IMAGE];
    Machinist::start(env!("CARGO_BIN_EXE_machinist"), cluster, &flags).await
}

/// An object of the machineconfiguration group.
pub(crate) fn object(kind: &str, name: &str, spec: Value) -> Value {
    let api_version = "machineconfiguration.openshift.io/v1";
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// A pool that selects the role of its own name.
pub(crate) fn pool(name: &str) -> Value {
    object(POOL, name, json!({"machineConfigSelector": {"matchLabels": {ROLE: name}}}))
}

pub(crate) fn machine_config(name: &str, role: &str, spec: Value) -> Value {
    let mut config = object(CONFIG, name, spec);
    config["metadata"]["labels"] = json!({ROLE: role});
    config
}

/// A MachineConfig with one kernel argument.
pub(crate) fn argument(name: &str, role: &str, argument: &str) -> Value {
    machine_config(name, role, json!({"kernelArguments": [argument]}))
}

/// A MachineConfig with one file.
pub(crate) fn file(name: &str, role: &str, file: Value) -> Value {
    let config = json!({"ignition": {"version": "3.4.0"}, "storage": {"files": [file]}});
    machine_config(name, role, json!({"config": config}))
}

pub(crate) fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

/// Waits until a healthy pool names a render that passes `check`, and gives the render.
pub(crate) async fn wait_render(
    cluster: &Cluster,
    pool: &str,
    check: impl Fn(&Value) -> bool,
) -> Value {
    machinist_harness::eventually(&format!("pool {pool} has the expected render"), async || {
        let pool = cluster.get(POOL, pool).await;
        let render = match pool["spec"]["configuration"]["name"].as_str() {
            Some(name) => cluster.get_opt(CONFIG, name).await,
            None => None,
        };
        match render {
            Some(r) if check(&r) && condition(&pool, "RenderDegraded")["status"] == "False" => {
                Ok(r)
            }
            render => Err(format!("{pool:#}\n{:#}", json!(render))),
        }
    })
    .await
}

/// Waits for a render with exactly these kernel arguments.
pub(crate) async fn wait_arguments(cluster: &Cluster, pool: &str, arguments: &[&str]) -> Value {
    wait_render(cluster, pool, |render| render["spec"]["kernelArguments"] == json!(arguments)).await
}

/// Waits until RenderDegraded is true with `cause` in its message, and gives the pool.
pub(crate) async fn wait_degraded(cluster: &Cluster, pool: &str, cause: &str) -> Value {
    let is_degraded = |pool: &Value| {
        let degraded = condition(pool, "RenderDegraded");
        degraded["status"] == "True" && degraded["message"].as_str().unwrap().contains(cause)
    };
    cluster.wait_for(POOL, pool, is_degraded).await
}
