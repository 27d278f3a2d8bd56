mod cases;
mod modes;
mod rules;

use machinist_api::machineconfiguration::{MachineConfig, MachineConfigPool, ROLE_LABEL};
use serde_json::{Value, from_value, json};

use crate::{RenderError, Rendered, render};

pub(crate) fn pool(selector: Value) -> MachineConfigPool {
    let metadata = json!({"name": "worker", "uid": "1"});
    from_value(json!({"metadata": metadata, "spec": {"machineConfigSelector": selector}})).unwrap()
}

pub(crate) fn worker_pool() -> MachineConfigPool {
    pool(json!({"matchLabels": {ROLE_LABEL: "worker"}}))
}

pub(crate) fn worker(name: &str, spec: Value) -> MachineConfig {
    let metadata = json!({"name": name, "labels": {ROLE_LABEL: "worker"}});
    from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
}

/// A worker MachineConfig with these sections in an Ignition 3.4 config.
fn ignition(name: &str, mut sections: Value) -> MachineConfig {
    sections["ignition"] = json!({"version": "3.4.0"});
    worker(name, json!({"config": sections}))
}

fn first_render(inputs: &[MachineConfig]) -> Result<Rendered, RenderError> {
    render(&worker_pool(), inputs, &Default::default())
}

fn next_render(current: &MachineConfig, inputs: &[MachineConfig]) -> Result<Rendered, RenderError> {
    let mut pool = worker_pool();
    pool.spec.configuration.name = current.metadata.name.clone().unwrap();
    render(&pool, inputs.iter().chain([current]), &Default::default())
}

/// Each error's MachineConfig and field.
fn culprits(result: Result<Rendered, RenderError>) -> Vec<String> {
    let errors = result.unwrap_err().errors.into_iter();
    errors.map(|e| format!("{} {}", e.machine_config.as_deref().unwrap_or("-"), e.path)).collect()
}
