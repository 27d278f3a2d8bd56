//! A manager with only the rights of manifests/rbac, a pool with an image, and simulated nodes.

use std::ops::Deref;

use machinist_harness::{Cluster, Registry, SimulatedAgents, condition, eventually};
use serde_json::{Value, json};

use crate::build::pool::{Built, POLICY, POOL, key, name, text};
use crate::build::site::{self, launcher};

pub(crate) const OS_NODE: &str = "MachineOSNode";
const USER: &str = "manager";
const ROLES: [&str; 4] = [
    include_str!("../../../manifests/rbac/manager.yaml"),
    include_str!("../../../manifests/rbac/render.yaml"),
    include_str!("../../../manifests/rbac/build.yaml"),
    include_str!("../../../manifests/rbac/rollout.yaml"),
];

pub(crate) struct Site {
    pub(crate) agents: SimulatedAgents,
    /// The pool's image, which new hosts run.
    pub(crate) first: Built,
    pub(crate) inner: site::Site,
}

impl Deref for Site {
    type Target = site::Site;

    fn deref(&self) -> &site::Site {
        &self.inner
    }
}

pub(crate) fn is_cordoned(node: &Value) -> bool {
    node["spec"]["unschedulable"] == true
}

impl Site {
    /// The pool `worker` has these nodes, and no policy yet.
    pub(crate) async fn start(nodes: &[&str]) -> Self {
        let (cluster, registry) = (Cluster::lease().await, Registry::start().await);
        for role in cluster.apply_yaml(&ROLES.join("---\n")).await {
            let (kind, group) = (text(&role["kind"]), "rbac.authorization.k8s.io");
            let binding = json!({
                "apiVersion": role["apiVersion"], "kind": format!("{kind}Binding"), "metadata": {"name": name(&role)},
                "roleRef": {"apiGroup": group, "kind": kind, "name": name(&role)},
                "subjects": [{"apiGroup": group, "kind": "User", "name": USER}],
            });
            cluster.create(binding).await;
        }
        let launcher = launcher(&cluster, "render,build,rollout")
            .args(&["--insecure-registry", registry.host()])
            .kubeconfig(cluster.kubeconfig_for_user(USER));
        let inner = site::Site::with(launcher, cluster, registry).await;
        let first = inner.worker.first_build().await;
        let site = Self { agents: SimulatedAgents::start(&inner, &first.image), first, inner };
        for node in nodes {
            site.add_node(node, json!({})).await;
        }
        site
    }

    pub(crate) async fn add_node(&self, name: &str, mut labels: Value) {
        labels[key("role")] = "worker".into();
        self.agents.add_node(name, labels).await;
    }

    /// Sets the policy's rollout. There is no soak unless it says so.
    pub(crate) async fn set_rollout(&self, more: Value) {
        let mut rollout = json!({"canary": {"soak": "0s"}});
        json_patch::merge(&mut rollout, &more);
        self.worker.set_policy(json!({"rollout": rollout})).await;
        self.wait_for(POLICY, "worker", |it| {
            it["status"]["observedGeneration"] == it["metadata"]["generation"]
        })
        .await;
    }

    pub(crate) async fn edit_pool(&self, spec: Value) {
        self.patch(POOL, "worker", json!({"spec": spec})).await;
    }

    /// Waits until the pool's `Ready` has this reason and a message with `text`.
    pub(crate) async fn wait_pool(&self, reason: &str, text: &str) -> Value {
        self.wait_for(POOL, "worker", |pool| {
            let ready = condition(pool, "Ready");
            pool["status"]["observedGeneration"] == pool["metadata"]["generation"]
                && ready["reason"] == reason
                && ready["message"].as_str().unwrap().contains(text)
        })
        .await
    }

    pub(crate) async fn wait_updated(&self, image: &str) -> Value {
        self.wait_pool("NodesUpdated", image).await
    }

    /// Waits until a node is at this step, and waits for this reason.
    pub(crate) async fn wait_step(&self, node: &str, step: &str, reason: &str) -> Value {
        self.wait_for(OS_NODE, node, |object| {
            let spec = &object["spec"];
            spec["step"] == step && spec["waitingFor"]["reason"].as_str().unwrap_or("") == reason
        })
        .await
    }

    /// Waits until just these many nodes are at a step, and gives their names.
    pub(crate) async fn wait_at(&self, step: &str, count: usize) -> Vec<String> {
        let at = |all: &[Value]| {
            Vec::from_iter(all.iter().filter(|it| it["spec"]["step"] == step).map(name))
        };
        at(&self.wait_list(OS_NODE, |all| at(all).len() == count).await)
    }

    pub(crate) async fn cordoned(&self) -> Vec<String> {
        self.list("Node").await.iter().filter(|node| is_cordoned(node)).map(name).collect()
    }

    /// Waits until nothing of the rollout is left on a node.
    pub(crate) async fn wait_unmarked(&self, node: &str) {
        self.wait_gone(OS_NODE, node).await;
        eventually(&format!("Node {node} has no marks"), async || {
            let mut node = self.get("Node", node).await;
            node["metadata"]["managedFields"].take();
            let marks = ["machinist.dev", "UpdateInProgress", "unschedulable", "Image\"", "/state"];
            let whole = json!([node["metadata"], node["spec"]]).to_string();
            if marks.iter().any(|mark| whole.contains(mark)) { Err(whole) } else { Ok(()) }
        })
        .await;
    }

    /// Creates a ready pod that ends as soon as it is evicted. Its controller is of the kind `owner`.
    pub(crate) async fn run_pod(&self, name: &str, node: &str, owner: Option<&str>) {
        let (labels, containers) = (json!({"app": name}), json!([{"name": "a", "image": "a"}]));
        let mut owners = Vec::new();
        if let Some(kind) = owner {
            let template =
                json!({"metadata": {"labels": labels}, "spec": {"containers": containers}});
            let spec = json!({"selector": {"matchLabels": labels}, "template": template});
            let owner = json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
            let uid = self.apply(owner).await["metadata"]["uid"].take();
            owners.push(json!({"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": uid, "controller": true}));
        }
        let metadata = json!({"name": name, "labels": labels, "ownerReferences": owners});
        let spec =
            json!({"nodeName": node, "terminationGracePeriodSeconds": 0, "containers": containers});
        self.create(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}))
            .await;
        self.set_pod_ready(name, "True").await;
    }

    pub(crate) async fn set_pod_ready(&self, name: &str, ready: &str) {
        let status =
            json!({"phase": "Running", "conditions": [{"type": "Ready", "status": ready}]});
        self.patch_status("Pod", name, status).await;
    }

    /// The rights to watch may have been granted late, but no other request may be refused.
    pub(crate) fn assert_nothing_refused(&self) {
        let mut refused = self.audit().requests();
        refused.retain(|it| {
            it.user == USER
                && it.code == 403
                && (it.is_write() || it.resource == "pods" && it.namespace.is_empty())
        });
        assert!(refused.is_empty(), "{refused:#?}");
    }
}
