//! The one-node cluster that `make e2e` starts.

use std::ops::Deref;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::{Access, Cluster, Crds, Servers, Snapshot, fresh_namespace};
use crate::registry::{Image, RegistryClient};
use crate::system::tool;

// Fixed by hack/node-cluster, in whose network the tests run.
const ADDRESS: &str = "10.244.0.1";
const API_URL: &str = "https://127.0.0.1:6443";
const ETCD_URL: &str = "http://127.0.0.1:2379";

static TURN: Semaphore = Semaphore::const_new(1);

/// A real cluster that one test has to itself, with a fresh namespace. It is also a [`Cluster`].
///
/// The test shares its network, so it reaches pods and Services by their addresses, and they reach
/// it at [`address`](Self::address). There is no DNS. The node pulls only from [`registry`](Self::registry).
pub struct Node {
    cluster: Cluster,
    registry: RegistryClient,
}

impl Node {
    /// Waits for its turn, clears what earlier tests made, and installs our CRDs.
    pub async fn lease() -> Self {
        Self::lease_with(Crds::Ours).await
    }

    /// [`lease`](Self::lease) with other CRDs.
    pub async fn lease_with(crds: Crds) -> Self {
        let state = path_from("MACHINIST_NODE");
        let turn = TURN.acquire().await.unwrap();
        let read =
            |name: &str| fs::read_to_string(state.join(name)).expect(name).trim().to_string();

        // On disk, since the cluster may serve several runs.
        let saved = state.join("snapshot.json");
        if saved.exists() {
            let snapshot: Snapshot =
                serde_json::from_str(&read("snapshot.json")).expect("a snapshot");
            assert!(
                snapshot.restore(ETCD_URL).await,
                "the node cannot be cleared: start a new one"
            );
        } else {
            fs::write(saved, serde_json::to_vec(&Snapshot::take(ETCD_URL).await).unwrap())
                .expect("save a snapshot");
        }

        let access = Access {
            url: API_URL.into(),
            ca_pem: read("ca.crt"),
            test_token: read("admin.token"),
            machinist_token: read("machinist.token"),
            audit_log: state.join("audit.log"),
        };
        let cluster =
            Cluster::open(&fresh_namespace(), access, Servers::External, Some(turn)).await;
        cluster.install_crds(&crds.load()).await;
        cluster.wait_exists("ServiceAccount", "default").await;
        Self { cluster, registry: RegistryClient::new(&format!("{ADDRESS}:5000"), None) }
    }

    /// The node's IP address.
    pub fn address(&self) -> &'static str {
        ADDRESS
    }

    /// The node's registry, which takes plain HTTP from anyone. It is not cleared between tests.
    pub fn registry(&self) -> &RegistryClient {
        &self.registry
    }

    /// The product's image, made from the binary under test, by digest.
    pub async fn machinist_image(&self) -> String {
        self.pinned("machinist", "e2e").await.expect("hack/e2e pushes the machinist image")
    }

    /// Debian with a shell, buildah and systemd, by digest: a builder image and a base image.
    pub async fn os_image(&self) -> String {
        if let Some(reference) = self.pinned("debian", "e2e").await {
            return reference;
        }
        let archive =
            fs::read(path_from("MACHINIST_OS_ARCHIVE")).expect("the archive of hack/os-image");
        let config = json!({"Env": ["PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"]});
        self.registry.push("debian:e2e", &Image::empty().tar_layer(archive).config(config)).await
    }

    /// What a pod's only container has printed, or why that cannot be had.
    pub async fn pod_log(&self, namespace: &str, name: &str) -> String {
        let path = format!("/api/v1/namespaces/{namespace}/pods/{name}/log");
        match self.request("GET", &path, None).await {
            Ok(Value::String(text)) => text,
            Ok(one_json_line) => one_json_line.to_string(),
            Err(error) => error.to_string(),
        }
    }

    /// A command such as `kubectl` or `helm`, aimed at this cluster and namespace.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(tool(program));
        command.env("KUBECONFIG", self.kubeconfig());
        command
    }

    async fn pinned(&self, repository: &str, tag: &str) -> Option<String> {
        let (digest, _) = self.registry.manifest(&format!("{repository}:{tag}")).await?;
        Some(format!("{}/{repository}@{digest}", self.registry.host()))
    }

    fn print_workloads(&self) {
        let listing =
            ["get", "pods,jobs,deployments,daemonsets,events", "--all-namespaces", "--output=wide"];
        // Every pod matches this selector.
        let logs = [
            "logs",
            "--selector=!none",
            "--all-containers",
            "--prefix",
            "--tail=40",
            "--ignore-errors",
        ];
        for args in [&listing[..], &logs[..]] {
            if let Ok(output) = self.command("kubectl").args(args).output() {
                eprintln!(
                    "---- kubectl {} ----\n{}",
                    args.join(" "),
                    String::from_utf8_lossy(&output.stdout)
                );
            }
        }
    }
}

fn path_from(variable: &str) -> PathBuf {
    env::var_os(variable)
        .unwrap_or_else(|| panic!("{variable} is not set: run these tests with `make e2e`"))
        .into()
}

impl Deref for Node {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.print_workloads();
        }
    }
}
