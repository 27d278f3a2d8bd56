//! Plays the parts of a node: a workload's status, and the webhook's process.

use std::net::SocketAddr;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use machinist_harness::{
    Cluster, Machinist, Metrics, Process, eventually_eq, free_port, http_client,
};
use serde_json::{Value, json};

use super::helpers::*;

pub(super) const PATH: &str =
    "/apis/admission.autoscaling.openshift.io/v1/clusterresourceoverrides";

/// Reports that the Deployment is up to date, with so many available pods.
pub(super) async fn report_available(cluster: &Cluster, available: u32) {
    let deployment = cluster.wait_exists("Deployment", OPERAND).await;
    let replicas = &deployment["spec"]["replicas"];
    let status = json!({
        "observedGeneration": deployment["metadata"]["generation"], "replicas": replicas, "updatedReplicas": replicas,
        "readyReplicas": available, "availableReplicas": available,
    });
    cluster.patch_status("Deployment", OPERAND, status).await;
}

/// Halves memory requests, through a Deployment that is reported to be running.
pub(super) async fn install(cluster: &Cluster) -> Machinist {
    let machinist = operator(cluster, &["--operand-image", IMAGE]).await.start().await;
    set_memory_percent(cluster, 50).await;
    report_available(cluster, 2).await;
    cluster.wait_condition(CRO, "cluster", FAILURE, "False").await;
    machinist
}

/// `machinist webhook`, on loopback.
pub(super) struct Webhook {
    pub(super) process: Process,
    host: String,
    address: SocketAddr,
    health_port: u16,
    metrics_port: u16,
}

impl Webhook {
    /// With the rights that the operator gave to its pods.
    pub(super) async fn start(cluster: &Cluster) -> Self {
        let webhook = Self::spawn(
            cluster,
            &cluster.kubeconfig_for_service_account(cluster.namespace(), OPERAND).await,
        );
        webhook.wait_probe("/readyz", 200).await;
        webhook
    }

    pub(super) fn spawn(cluster: &Cluster, kubeconfig: &Path) -> Self {
        let [port, health_port, metrics_port] = [(); 3].map(|()| free_port());
        let mut command = Machinist::command(BIN);
        command.args(["webhook", "--bind-address=127.0.0.1", "--namespace", cluster.namespace()]);
        command.arg("--kubeconfig").arg(kubeconfig).arg(format!("--secure-port={port}"));
        command.arg(format!("--health-listen-address=127.0.0.1:{health_port}"));
        command.arg(format!("--metrics-listen-address=127.0.0.1:{metrics_port}"));
        let host = format!("{OPERAND}.{}.svc", cluster.namespace());
        Self {
            process: Process::spawn(&mut command),
            host,
            address: ([127, 0, 0, 1], port).into(),
            health_port,
            metrics_port,
        }
    }

    pub(super) async fn wait_probe(&self, path: &str, code: u16) {
        let request = http_client(None).get(format!("http://127.0.0.1:{}{path}", self.health_port));
        let probe = async || {
            request.try_clone().unwrap().send().await.ok().map(|reply| reply.status().as_u16())
        };
        eventually_eq(path, Some(code), probe).await;
    }

    pub(super) async fn metrics(&self) -> Metrics {
        let reply = http_client(None)
            .get(format!("http://127.0.0.1:{}/metrics", self.metrics_port))
            .send()
            .await;
        Metrics { text: reply.unwrap().text().await.unwrap() }
    }

    /// On a new connection that trusts what an API server would.
    pub(super) async fn post(&self, cluster: &Cluster, body: String) -> reqwest::Response {
        let bundle = ca_bundle(&cluster.get(MWC, WEBHOOK).await);
        let roots = reqwest::Certificate::from_pem_bundle(bundle.as_bytes()).unwrap();
        let client = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only(roots)
            .resolve(&self.host, self.address);
        let url = format!("https://{}:{}{PATH}", self.host, self.address.port());
        client.build().unwrap().post(url).body(body).send().await.unwrap()
    }

    pub(super) async fn answer(&self, cluster: &Cluster, review: &Value) -> Value {
        let mut reply: Value = self.post(cluster, review.to_string()).await.json().await.unwrap();
        assert_eq!(reply["response"]["uid"], review["request"]["uid"]);
        reply["response"].take()
    }

    /// The memory request that the answer gives to a pod, which must be allowed.
    pub(super) async fn admitted(&self, cluster: &Cluster, review: &Value) -> String {
        let answer = self.answer(cluster, review).await;
        assert_eq!(answer["allowed"], true, "{answer}");
        let patch = answer["patch"]
            .as_str()
            .map_or("[]".into(), |text| BASE64_STANDARD.decode(text).unwrap());
        let mut pod = review["request"]["object"].clone();
        json_patch::patch(&mut pod, &serde_json::from_slice::<json_patch::Patch>(&patch).unwrap())
            .unwrap();
        memory_request(&pod)
    }
}

/// Of the creation of [`pod`].
pub(super) fn review(namespace: &str) -> Value {
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
        "uid": "a \"uid\"", "operation": "CREATE", "namespace": namespace, "object": pod(),
        "resource": {"group": "", "version": "v1", "resource": "pods"},
    }})
}
