//! What a kubelet would do for the guest: keep its Node true, and run the agent's pod.

use base64::prelude::{BASE64_STANDARD, Engine};
use machinist_harness::{Api, repository_root};
use serde_json::json;

use super::pool::key;
use super::{Site, quote};

/// The name of the guest's Node, and so of its MachineOSNode.
pub(crate) const NODE: &str = "guest";
pub(crate) const OS_NODE: &str = "MachineOSNode";

/// The name of the agent's ClusterRole, ServiceAccount, DaemonSet and pod.
const AGENT: &str = "machinist-agent";

/// Stands in for the pod. Its log goes to the console, which a failing test prints.
const UNIT: &str = "[Unit]
After=network.target
[Service]
Environment=KUBECONFIG=/etc/test-agent.kubeconfig
ExecStart=/run/harness/machinist agent --node-name=guest --host-root=/
Restart=always
RestartSec=5s
StandardOutput=journal+console
[Install]
WantedBy=multi-user.target";

pub(super) struct Node {
    api: Api,
    ca_pem: String,
}

impl Node {
    /// Creates the Node in the site's pool, and on it the agent's pod with the documented rights.
    pub(super) async fn create(site: &Site) -> Self {
        let api = Api::clone(&site.cluster);
        let labels = json!({key("role"): site.pool.name});
        let metadata = json!({"name": NODE, "labels": labels});
        api.create(json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata})).await;

        let role = std::fs::read_to_string(repository_root().join("manifests/rbac/agent.yaml"));
        api.apply_yaml(&role.unwrap()).await;
        let objects = format!(
            "
apiVersion: v1
kind: ServiceAccount
metadata: {{name: {AGENT}}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{name: {AGENT}}}
roleRef: {{apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {AGENT}}}
subjects: [{{kind: ServiceAccount, name: {AGENT}, namespace: {}}}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {{name: {AGENT}}}
spec:
  selector: {{matchLabels: {{app: agent}}}}
  template:
    metadata: {{labels: {{app: agent}}}}
    spec:
      nodeName: {NODE}
      serviceAccountName: {AGENT}
      containers: [{{name: agent, image: machinist}}]
",
            api.namespace()
        );
        let daemon_set = api.apply_yaml(&objects).await.pop().unwrap();
        let owner = json!({
            "apiVersion": "apps/v1", "kind": "DaemonSet", "name": AGENT,
            "uid": daemon_set["metadata"]["uid"], "controller": true,
        });
        api.create(json!({
            "apiVersion": "v1", "kind": "Pod",
            "metadata": {"name": AGENT, "labels": {"app": "agent"}, "ownerReferences": [owner]},
            "spec": daemon_set["spec"]["template"]["spec"],
        }))
        .await;
        Self { api, ca_pem: site.cluster.ca_pem() }
    }

    /// The agent gets a token that is bound to its pod, and so names its node.
    pub(super) async fn script_that_starts_the_agent(&self) -> String {
        let path = format!("{}/token", self.api.path("ServiceAccount", AGENT).await);
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "name": AGENT});
        let request = json!({"spec": {"boundObjectRef": pod, "expirationSeconds": 86_400}});
        let issued = self.api.request("POST", &path, Some(("application/json", &request))).await;
        let cluster = json!({
            "server": self.api.url(),
            "certificate-authority-data": BASE64_STANDARD.encode(&self.ca_pem),
        });
        let kubeconfig = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "pod",
            "clusters": [{"name": "pod", "cluster": cluster}],
            "users": [{"name": "pod", "user": {"token": issued.unwrap()["status"]["token"]}}],
            "contexts": [{"name": "pod", "context": {"cluster": "pod", "user": "pod"}}],
        });
        format!(
            "echo {} >/etc/test-agent.kubeconfig
            echo '{UNIT}' >/etc/systemd/system/test-agent.service
            systemctl enable --now test-agent",
            quote(&kubeconfig.to_string())
        )
    }

    pub(super) async fn report_ready(&self, boot_id: &str) {
        let conditions = json!([{"type": "Ready", "status": "True"}]);
        let node_info = json!({"bootID": boot_id, "architecture": "amd64"});
        let status = json!({"conditions": conditions, "nodeInfo": node_info});
        self.api.patch_status("Node", NODE, status).await;
        let status = json!({"phase": "Running", "conditions": conditions});
        self.api.patch_status("Pod", AGENT, status).await;
    }

    /// What the node life cycle controller writes when a kubelet falls silent.
    pub(super) async fn report_down(&self) {
        let ready = |status| json!({"conditions": [{"type": "Ready", "status": status}]});
        self.api.patch_status("Node", NODE, ready("Unknown")).await;
        self.api.patch_status("Pod", AGENT, ready("False")).await;
    }
}
