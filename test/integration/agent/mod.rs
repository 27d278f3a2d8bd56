//! The agent against a real API server, on a stand-in host. The tests play the controller.

mod controller;
mod hosts;
mod interruptions;
mod live;
mod timer;
mod updates;

use std::path::PathBuf;

use machinist_harness::{Cluster, Process, StandInHost, eventually_eq};
use serde_json::{Value, json};

const BIN: &str = env!("CARGO_BIN_EXE_machinist");
const KIND: &str = "MachineOSNode";
const RECORD: &str = "/var/lib/machinist/agent/record.json";

/// The image whose digest repeats `digit`.
fn image(digit: char) -> String {
    format!("registry.example.com/os@{}", digest(digit))
}

fn digest(digit: char) -> String {
    format!("sha256:{}", digit.to_string().repeat(64))
}

/// A MachineOSNode, and its host, which starts on the image `a`.
struct Node<'a> {
    cluster: &'a Cluster,
    name: &'static str,
    kubeconfig: PathBuf,
    flags: Vec<&'static str>,
    agent: Option<Process>,
    host: StandInHost,
}

impl<'a> Node<'a> {
    /// The agent does not run yet.
    async fn new(cluster: &'a Cluster, name: &'static str) -> Self {
        let node = Self::without_object(cluster, name, &image('a')).await;
        node.create(json!({"pool": "worker"})).await;
        node
    }

    /// The agent gets only the rights that it needs.
    async fn without_object(cluster: &'a Cluster, name: &'static str, booted: &str) -> Self {
        let user = format!("agent-{name}");
        let rule = |resource, verbs: &[&str]| {
            json!({"apiGroups": ["machinist.dev"], "resources": [resource],
                "resourceNames": [name], "verbs": verbs})
        };
        let rules =
            [rule("machineosnodes", &["list", "watch"]), rule("machineosnodes/status", &["patch"])];
        let (group, metadata) = ("rbac.authorization.k8s.io", json!({"name": user}));
        let version = format!("{group}/v1");
        let role = json!({"apiVersion": version, "kind": "ClusterRole", "metadata": metadata, "rules": rules});
        let binding = json!({"apiVersion": version, "kind": "ClusterRoleBinding", "metadata": metadata,
            "roleRef": {"apiGroup": group, "kind": "ClusterRole", "name": user},
            "subjects": [{"apiGroup": group, "kind": "User", "name": user}]});
        cluster.create(role).await;
        cluster.create(binding).await;
        let (kubeconfig, host) = (cluster.kubeconfig_for_user(&user), StandInHost::new(booted));
        Self { cluster, name, kubeconfig, flags: Vec::new(), agent: None, host }
    }

    async fn running(cluster: &'a Cluster, name: &'static str) -> Self {
        let mut node = Self::new(cluster, name).await;
        node.start().await;
        node
    }

    async fn create(&self, spec: Value) {
        let (version, metadata) = ("machinist.dev/v1alpha1", json!({"name": self.name}));
        let object =
            json!({"apiVersion": version, "kind": KIND, "metadata": metadata, "spec": spec});
        self.cluster.create(object).await;
    }

    /// Kills the agent, if it runs, and starts another.
    fn spawn(&mut self) {
        self.agent = None;
        let mut command = self.host.agent(BIN, self.name, &self.kubeconfig);
        self.agent = Some(Process::spawn(command.args(&self.flags)));
    }

    /// Also waits for a status from this boot.
    async fn start(&mut self) -> Value {
        self.spawn();
        self.wait(|status| status["bootID"] == self.host.boot_id()).await
    }

    /// Carries out the reboot that has been asked for. No agent runs afterwards.
    async fn go_down(&mut self) {
        self.host.wait_reboot_request().await;
        self.agent = None;
        self.host.reboot();
    }

    async fn reboot(&mut self) -> Value {
        self.go_down().await;
        self.start().await
    }

    async fn ask(&self, id: &str, action: &str, target: char) {
        self.ask_with(json!({"id": id, "action": action, "isRollback": null}), target).await;
    }

    async fn ask_to_return(&self, id: &str, action: &str, target: char) {
        self.ask_with(json!({"id": id, "action": action, "isRollback": true}), target).await;
    }

    async fn ask_with(&self, mut request: Value, target: char) {
        request["rollBackAfter"] = json!("20m");
        self.patch(json!({"request": request, "target": {"reference": image(target)}})).await;
    }

    async fn patch(&self, spec: Value) {
        self.cluster.patch(KIND, self.name, json!({"spec": spec})).await;
    }

    async fn wait(&self, check: impl Fn(&Value) -> bool) -> Value {
        self.cluster.wait_for(KIND, self.name, |it| check(&it["status"])).await["status"].take()
    }

    /// The status, once the attempt has ended.
    async fn answer(&self, id: &str) -> Value {
        self.wait(|it| it["attempt"]["id"] == id && it["attempt"]["state"] != "Running").await
    }

    async fn succeeds(&self, id: &str) -> Value {
        let status = self.answer(id).await;
        assert_eq!(status["attempt"]["state"], "Succeeded", "{status:#}");
        status
    }

    /// Gives the failure's message.
    async fn fails(&self, id: &str, reason: &str, is_image_at_fault: bool) -> String {
        let attempt = &self.answer(id).await["attempt"];
        let seen = (&attempt["failure"]["reason"], attempt["isImageAtFault"] == true);
        assert_eq!(seen, (&json!(reason), is_image_at_fault), "{attempt:#}");
        attempt["failure"]["message"].as_str().unwrap().into()
    }

    /// Takes the node to a confirmed boot of `target`.
    async fn update(&mut self, target: char) {
        self.ask(&format!("reboot-{target}"), "Reboot", target).await;
        self.reboot().await;
        self.ask(&format!("verify-{target}"), "Verify", target).await;
        self.succeeds(&format!("verify-{target}")).await;
    }

    /// Shows that the agent has done all that it is going to do.
    async fn settle(&self, id: &str) -> Value {
        self.patch(json!({"request": {"id": id, "action": "Cancel"}})).await;
        self.succeeds(id).await
    }

    async fn wait_next_boot(&self, digit: char) {
        eventually_eq("the next boot", digest(digit), async || self.host.next_boot().digest).await;
    }
}

fn warnings(status: &Value) -> Vec<&str> {
    let all = status["warnings"].as_array().into_iter().flatten();
    all.map(|warning| warning["reason"].as_str().unwrap()).collect()
}
