//! Runs the Go originals from a folder of binaries. Each gives `None` if the folder lacks it.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use machinist_harness::{
    Authority, Machinist, Process, eventually, free_port, http_client, scratch_dir,
};
use serde_json::json;
use tempfile::TempDir;

use crate::objects;
use crate::stage::{NAMESPACE, Stage};

const BUILDER: &str = "machine-os-builder";
const OPERATOR: &str = "cluster-resource-override-admission-operator";
const WEBHOOK: &str = "cluster-resource-override-admission";
const OBSERVER: &str = "control-plane-operator";
const ALL: [&str; 4] = [BUILDER, OPERATOR, WEBHOOK, OBSERVER];

pub(crate) struct Originals(Option<PathBuf>);

pub(crate) struct Webhook {
    pub(crate) process: Process,
    pub(crate) port: u16,
    pub(crate) ca_pem: String,
    /// The folder from which the webhook reloads its certificate.
    _files: TempDir,
}

impl Originals {
    pub(crate) fn in_folder(folder: Option<PathBuf>) -> Self {
        let originals = Self(folder);
        if let Some(folder) = &originals.0 {
            let routes = fs::read_to_string("/proc/net/route").unwrap().lines().skip(1).count();
            assert_eq!(routes, 0, "the Go programs listen on every interface: use `make bench`");
            for name in ALL.iter().filter(|name| originals.path(name).is_none()) {
                eprintln!("warning: {} has no {name}, which is not measured", folder.display());
            }
        }
        originals
    }

    /// The total size of the four Go binaries.
    pub(crate) fn bytes(&self) -> Option<u64> {
        ALL.iter().map(|name| Some(self.path(name)?.metadata().unwrap().len())).sum()
    }

    pub(crate) fn has_builder(&self) -> bool {
        self.path(BUILDER).is_some()
    }

    pub(crate) async fn builder(&self, stage: &Stage) -> Option<Process> {
        let mut command = self.command(BUILDER, stage)?;
        let images = json!({"machineConfigOperator": "registry.invalid/operator:1"});
        let images = json!({
            "apiVersion": "v1", "kind": "ConfigMap",
            "metadata": {"name": "machine-config-operator-images"},
            "data": {"images.json": images.to_string()},
        });
        stage.apply(images).await;
        let metrics = format!("--metrics-listen-address=127.0.0.1:{}", free_port());
        let process = Process::spawn(command.args(["start", &metrics]));
        process.wait_log("Starting OSBuildController").await;
        Some(process)
    }

    pub(crate) async fn operator(&self, stage: &Stage) -> Option<Process> {
        let mut command = self.command(OPERATOR, stage)?;
        // The Go operator does not start until this kind is served.
        let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        let crd = json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": "apiservers.config.openshift.io"},
            "spec": {
                "group": "config.openshift.io", "scope": "Cluster",
                "names": {"kind": "APIServer", "plural": "apiservers"},
                "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
            },
        });
        stage.install_crds(&[crd]).await;
        command.args(["start", "--namespace", NAMESPACE, "--kubeconfig"]);
        command.arg(stage.cluster.kubeconfig());
        command.env("OPERAND_IMAGE", "registry.invalid/operand:1").env("OPERAND_VERSION", "1");
        Some(Process::spawn(&mut command))
    }

    /// Starts the Go webhook, with the policy of the override example.
    pub(crate) async fn webhook(&self, stage: &Stage) -> Option<Webhook> {
        let mut command = self.command(WEBHOOK, stage)?;
        let (files, authority, port) = (scratch_dir(), Authority::generate(), free_port());
        let identity = authority.loopback_server();
        let example = machinist_harness::parse_yaml(&objects::example("resource-override.yaml"));
        let policy = example[0]["spec"]["podResourceOverride"].to_string();
        for (name, text) in
            [("crt", identity.certificate), ("key", identity.key), ("policy", policy)]
        {
            fs::write(files.path().join(name), text).expect(name);
        }
        command.current_dir(&files).env("CONFIGURATION_PATH", "policy");
        command.args(["--tls-cert-file=crt", "--tls-private-key-file=key"]);
        command.args(["--bind-address=127.0.0.1", &format!("--secure-port={port}")]);
        command.arg("--authentication-skip-lookup");
        for flag in ["--kubeconfig", "--authentication-kubeconfig", "--authorization-kubeconfig"] {
            command.arg(flag).arg(stage.cluster.kubeconfig());
        }
        let (process, ca_pem) = (Process::spawn(&mut command), authority.pem());
        let http = http_client(Some(&ca_pem));
        eventually("the Go webhook is ready", async || {
            http.get(format!("https://127.0.0.1:{port}/readyz")).send().await?.error_for_status()
        })
        .await;
        Some(Webhook { process, port, ca_pem, _files: files })
    }

    /// The Go observer's command. The caller starts it, to time its start.
    pub(crate) async fn observer(&self, stage: &Stage) -> Option<Command> {
        let mut command = self.command(OBSERVER, stage)?;
        // The Go observer never releases its lock, so the next one would wait for it to expire.
        let locks = stage.create_namespace("openshift-config-managed").await;
        if locks.get_opt("ConfigMap", OBSERVER).await.is_some() {
            locks.delete("ConfigMap", OBSERVER).await;
        }
        command.args(["--controllers=openshift-controller-manager", "--namespace", NAMESPACE]);
        command.arg("--target-kubeconfig").arg(stage.cluster.kubeconfig());
        Some(command)
    }

    fn path(&self, name: &str) -> Option<PathBuf> {
        Some(self.0.as_ref()?.join(name)).filter(|path| path.is_file())
    }

    fn command(&self, name: &str, stage: &Stage) -> Option<Command> {
        let mut command = Machinist::command(self.path(name)?);
        command.env("KUBECONFIG", stage.cluster.kubeconfig());
        Some(command)
    }
}
