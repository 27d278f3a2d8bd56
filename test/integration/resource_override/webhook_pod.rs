//! The process that the operand's pods would run.

use std::net::SocketAddr;
use std::path::Path;

use machinist_harness::{Metrics, http_client};

use super::*;

pub(crate) const PATH: &str =
    "/apis/admission.autoscaling.openshift.io/v1/clusterresourceoverrides";

/// `machinist webhook`, on loopback.
pub(crate) struct Webhook {
    pub(crate) process: Process,
    host: String,
    address: SocketAddr,
    health_port: u16,
    metrics_port: u16,
}

impl Webhook {
    /// Behind the operand's Service, so that the API server calls it.
    pub(crate) async fn serve(cluster: &Cluster) -> Self {
        let webhook = Self::spawn(cluster, cluster.kubeconfig());
        webhook.wait_probe("/readyz", 200).await;
        cluster.route_service(OPERAND, "https", webhook.address.port()).await;
        webhook
    }

    /// With the rights that the operator gave to its pods.
    pub(crate) async fn start(cluster: &Cluster) -> Self {
        let webhook = Self::spawn(
            cluster,
            &cluster.kubeconfig_for_service_account(cluster.namespace(), OPERAND).await,
        );
        webhook.wait_probe("/readyz", 200).await;
        webhook
    }

    pub(crate) fn spawn(cluster: &Cluster, kubeconfig: &Path) -> Self {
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

    pub(crate) async fn wait_probe(&self, path: &str, code: u16) {
        let request = http_client(None).get(format!("http://127.0.0.1:{}{path}", self.health_port));
        let probe = async || {
            request.try_clone().unwrap().send().await.ok().map(|reply| reply.status().as_u16())
        };
        eventually_eq(path, Some(code), probe).await;
    }

    pub(crate) async fn metrics(&self) -> Metrics {
        let reply = http_client(None)
            .get(format!("http://127.0.0.1:{}/metrics", self.metrics_port))
            .send()
            .await;
        Metrics { text: reply.unwrap().text().await.unwrap() }
    }

    /// On a new connection that trusts what an API server would.
    pub(crate) async fn post(&self, cluster: &Cluster, body: String) -> reqwest::Response {
        let bundle = ca_bundle(&cluster.get(MWC, WEBHOOK).await);
        let roots = reqwest::Certificate::from_pem_bundle(bundle.as_bytes()).unwrap();
        let client = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only(roots)
            .resolve(&self.host, self.address);
        let url = format!("https://{}:{}{PATH}", self.host, self.address.port());
        client.build().unwrap().post(url).body(body).send().await.unwrap()
    }

    pub(crate) async fn answer(&self, cluster: &Cluster, review: &Value) -> Value {
        let mut reply: Value = self.post(cluster, review.to_string()).await.json().await.unwrap();
        assert_eq!(reply["response"]["uid"], review["request"]["uid"]);
        reply["response"].take()
    }

    /// The memory request that the answer gives to a pod, which must be allowed.
    pub(crate) async fn admitted(&self, cluster: &Cluster, review: &Value) -> String {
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
