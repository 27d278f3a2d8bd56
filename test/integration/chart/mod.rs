//! The Helm chart, as far as it can be judged without a node.

mod agent;
mod generated;
mod monitoring;
mod prune;
mod rbac;
mod reference;
mod values;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use machinist_harness::{output, parse_yaml, repository_root, scratch_dir, tool};
use serde_json::{Value, json};

use crate::manual;

const BIN: &str = env!("CARGO_BIN_EXE_machinist");

/// Each controller's key in the values, and its name.
const CONTROLLERS: [(&str, &str); 5] = [
    ("render", "render"),
    ("build", "build"),
    ("rollout", "rollout"),
    ("resourceOverride", "resource-override"),
    ("configObserver", "config-observer"),
];

fn chart_path(path: &str) -> PathBuf {
    repository_root().join("manifests/chart").join(path)
}

fn read_yaml(path: PathBuf) -> Value {
    parse_yaml(&fs::read_to_string(path).unwrap()).remove(0)
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string"))
}

/// The keys and names of a controller and of those that it needs.
fn with_needed(key: &str) -> impl Iterator<Item = (&str, &str)> {
    let is_needed = move |other| key == "rollout" && ["render", "build"].contains(&other);
    CONTROLLERS.into_iter().filter(move |(other, _)| *other == key || is_needed(*other))
}

/// Values that switch off every controller but one, and those that it needs.
fn only(key: &str) -> Value {
    let is_on = |other| with_needed(key).any(|(needed, _)| needed == other);
    CONTROLLERS.iter().map(|(other, _)| (*other, json!({"enabled": is_on(*other)}))).collect()
}

/// Values that switch on all that is optional.
fn everything() -> Value {
    read_yaml(repository_root().join("test/data/chart/everything.yaml"))
}

/// The objects of a release, hooks included.
struct Release(Vec<Value>);

impl Release {
    fn new(namespace: &str, values: &Value) -> Self {
        Self::named("machinist", namespace, values)
    }

    fn named(name: &str, namespace: &str, values: &Value) -> Self {
        Self(parse_yaml(&helm_template(name, namespace, values, output)))
    }

    fn all(&self, kind: &str) -> Vec<&Value> {
        self.0.iter().filter(|object| object["kind"] == kind).collect()
    }

    fn first(&self, kind: &str) -> &Value {
        self.all(kind).first().unwrap_or_else(|| panic!("the release has no {kind}"))
    }

    fn without_hooks(mut self) -> Self {
        self.0.retain(|object| object["metadata"]["annotations"]["helm.sh/hook"].is_null());
        self
    }

    fn manager_pod(&self) -> &Value {
        &self.first("Deployment")["spec"]["template"]
    }

    fn manager_args(&self) -> Vec<&str> {
        items(&self.manager_pod()["spec"]["containers"][0]["args"]).iter().map(text).collect()
    }
}

fn helm_template<T>(
    name: &str,
    namespace: &str,
    values: &Value,
    run: impl FnOnce(&mut Command) -> T,
) -> T {
    let folder = scratch_dir();
    let file = folder.path().join("values.json");
    fs::write(&file, values.to_string()).unwrap();
    run(Command::new(tool("helm"))
        .args(["template", name, "--namespace", namespace, "--values"])
        .args([file, chart_path("")]))
}
