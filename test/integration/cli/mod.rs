//! `render`, `build`, `diff`, `blame`, `status` and `prune`, as an administrator runs them.

mod blame;
mod build;
mod butane;
mod check;
mod diff;
mod diff_images;
mod diff_reboot;
mod files;
mod history;
mod nodes;
mod preview;
pub(crate) mod prune;
mod render;
mod status;

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use machinist_harness::{Cluster, Machinist, output, scratch_dir, tool};
use serde_json::{Value, json};
use tempfile::TempDir;

const BIN: &str = env!("CARGO_BIN_EXE_machinist");
const API: &str = "machineconfiguration.openshift.io/v1";
const ROLE: &str = "machineconfiguration.openshift.io/role";
const BASE: &str = "registry.example.com/os/base:1";

/// An administrator's folder, which is also their home.
struct Desk {
    folder: TempDir,
    kubeconfig: Option<PathBuf>,
}

#[derive(Debug)]
pub(crate) struct Run {
    pub(crate) code: i32,
    stdout: String,
    pub(crate) stderr: String,
}

impl Desk {
    fn offline() -> Self {
        Self { folder: scratch_dir(), kubeconfig: None }
    }

    fn at(cluster: &Cluster) -> Self {
        Self { kubeconfig: Some(cluster.kubeconfig().into()), ..Self::offline() }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), contents).unwrap();
    }

    fn write_yaml(&self, name: &str, objects: &[Value]) {
        self.write(
            name,
            objects.iter().map(machinist_yaml::to_string).collect::<Vec<_>>().join("---\n"),
        );
    }

    /// A program that sees none of the developer's logins or colour settings.
    fn program(&self, program: impl AsRef<std::path::Path>) -> Command {
        let mut command = Machinist::command(program);
        command
            .current_dir(&self.folder)
            .env("HOME", self.folder.path())
            .env("XDG_RUNTIME_DIR", self.folder.path());
        for name in [
            "NO_COLOR",
            "CLICOLOR",
            "CLICOLOR_FORCE",
            "DOCKER_CONFIG",
            "REGISTRY_AUTH_FILE",
            "XDG_CACHE_HOME",
            "XDG_CONFIG_HOME",
        ] {
            command.env_remove(name);
        }
        command.envs(self.kubeconfig.iter().map(|path| ("KUBECONFIG", path)));
        command
    }

    fn command(&self, args: &str) -> Command {
        let mut command = self.program(BIN);
        command.args(args.split_whitespace());
        command
    }

    fn run(&self, args: &str) -> Run {
        Run::of(&mut self.command(args), b"")
    }

    fn kubectl(&self, args: &str) -> String {
        output(self.program(tool("kubectl")).args(args.split_whitespace()))
    }

    /// The render of the pool `worker`.
    fn rendered(&self, args: &str) -> Value {
        self.run(&format!("render --pool worker --base-image {BASE} -o json {args}")).json()
    }
}

impl Run {
    fn of(command: &mut Command, stdin: &[u8]) -> Self {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        child.stdin.take().unwrap().write_all(stdin).unwrap();
        let output = child.wait_with_output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { code: output.status.code().expect("an exit code"), stdout, stderr }
    }

    /// Stdout, of a run that must have ended with `code`.
    #[track_caller]
    fn exits(&self, code: i32) -> &str {
        assert_eq!(self.code, code, "stdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        &self.stdout
    }

    #[track_caller]
    fn json(&self) -> Value {
        serde_json::from_str(self.exits(0)).unwrap()
    }

    #[track_caller]
    pub(crate) fn fails(&self, code: i32, message: &str) {
        assert_eq!(self.exits(code), "");
        assert_holds(&self.stderr, message);
        assert!(!self.stderr.contains("panicked"), "{}", self.stderr);
    }
}

#[track_caller]
fn assert_holds(text: &str, part: &str) {
    assert!(text.contains(part), "expected:\n{part}\nin:\n{text}");
}

/// A MachineConfig of the worker role. Its `config`, if it has one, is given a version.
fn machine_config(name: &str, mut spec: Value) -> Value {
    if let Some(config) = spec.get_mut("config") {
        config["ignition"]["version"] = "3.5.0".into();
    }
    json!({"apiVersion": API, "kind": "MachineConfig", "metadata": {"name": name, "labels": {ROLE: "worker"}}, "spec": spec})
}

fn with_file(name: &str, file: Value) -> Value {
    machine_config(name, json!({"config": {"storage": {"files": [file]}}}))
}

fn motd(source: &str) -> Value {
    with_file(
        "50-motd",
        json!({"path": "/etc/motd", "mode": 0o644, "contents": {"source": source}}),
    )
}

fn pool(name: &str, roles: &[&str]) -> Value {
    let selector = json!({"matchExpressions": [{"key": ROLE, "operator": "In", "values": roles}]});
    json!({"apiVersion": API, "kind": "MachineConfigPool", "metadata": {"name": name}, "spec": {"machineConfigSelector": selector}})
}

fn os_config(push: &str) -> Value {
    json!({"apiVersion": API, "kind": "MachineOSConfig", "metadata": {"name": "worker"}, "spec": {
        "machineConfigPool": {"name": "worker"},
        "imageBuilder": {"imageBuilderType": "Job"},
        "renderedImagePushSecret": {"name": "push"},
        "renderedImagePushSpec": push,
    }})
}

fn os_policy(spec: Value) -> Value {
    json!({"apiVersion": "machinist.dev/v1alpha1", "kind": "MachineOSPolicy", "metadata": {"name": "worker"}, "spec": spec})
}

fn push_secret() -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "push"},
        "type": "kubernetes.io/dockerconfigjson", "stringData": {".dockerconfigjson": r#"{"auths": {}}"#}})
}

/// Stands in for another project's CRD, and takes any fields.
pub(crate) fn any_crd(group: &str, version: &str, kind: &str, scope: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group,
            "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
        },
    })
}

async fn renderer(cluster: &Cluster) -> Machinist {
    Machinist::start(BIN, cluster, &["--controllers", "render", "--base-image", BASE]).await
}

/// Waits until the pool `worker` points at this render.
async fn wait_render(cluster: &Cluster, name: &Value) {
    cluster
        .wait_for("MachineConfigPool", "worker", |pool| {
            pool["spec"]["configuration"]["name"] == *name
        })
        .await;
}

#[test]
fn each_command_has_an_example_in_its_help() {
    for command in
        ["check", "render", "build", "diff", "blame", "status", "history", "pin", "prune"]
    {
        let run = Desk::offline().run(&format!("{command} --help"));
        assert_holds(run.exits(0), &format!("Examples:\n  machinist {command}"));
    }
}
