//! etcd, kube-apiserver and kube-controller-manager on loopback.

use std::fs;
use std::process::Command;

use parking_lot::Mutex;
use serde_json::json;
use tempfile::TempDir;

use super::crds::Crds;
use super::{Access, kubeconfig};
use crate::http::{fetch, http_client};
use crate::pki::Authority;
use crate::process::Process;
use crate::system::{free_port, scratch_dir, tool};

/// The user of [`Cluster::kubeconfig`](super::Cluster::kubeconfig). It is in `system:masters`.
const MACHINIST: &str = "machinist";
const TEST: &str = "test";
const CONTROLLER_MANAGER: &str = "controller-manager";

/// A part of the control plane that a test can stop.
#[derive(Clone, Copy, Debug)]
pub enum Server {
    /// etcd.
    Etcd,
    /// kube-apiserver.
    ApiServer,
}

/// Holds nothing that is tied to an async runtime, since each test has its own.
pub(super) struct ControlPlane {
    pub(super) authority: Authority,
    /// By [`Server`].
    servers: Mutex<[Option<Process>; 2]>,
    controller_manager: Option<Process>,
    api_port: u16,
    etcd_port: u16,
    etcd_peer_port: u16,
    secret: u128,
    dir: TempDir,
}

impl ControlPlane {
    pub(super) async fn start(crds: &Crds) -> Self {
        let mut plane = Self {
            authority: Authority::generate(),
            servers: Mutex::default(),
            controller_manager: None,
            api_port: free_port(),
            etcd_port: free_port(),
            etcd_peer_port: free_port(),
            secret: uuid::Uuid::new_v4().as_u128(),
            dir: scratch_dir(),
        };
        plane.write_files();
        plane.start_server(Server::Etcd).await;
        plane.start_server(Server::ApiServer).await;
        plane.access().api().install_crds(&crds.load()).await;
        // Start this last, because its garbage collector looks for new kinds only every 30 s.
        plane.controller_manager = Some(Process::spawn(&mut plane.controller_manager()).quiet());
        plane
    }

    fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.api_port)
    }

    pub(super) fn etcd_url(&self) -> String {
        format!("http://127.0.0.1:{}", self.etcd_port)
    }

    pub(super) fn access(&self) -> Access {
        Access {
            url: self.url(),
            ca_pem: self.authority.pem(),
            test_token: self.token(TEST),
            machinist_token: self.token(MACHINIST),
            audit_log: self.dir.path().join("audit.log"),
        }
    }

    fn token(&self, user: &str) -> String {
        format!("{user}-{:x}", self.secret)
    }

    pub(super) fn stop_server(&self, server: Server) {
        self.servers.lock()[server as usize] = None;
    }

    pub(super) async fn start_server(&self, server: Server) {
        self.stop_server(server);
        let (mut command, health) = match server {
            Server::Etcd => (self.etcd(), format!("{}/health", self.etcd_url())),
            Server::ApiServer => (self.api_server(), format!("{}/readyz", self.url())),
        };
        let process = Process::spawn(command.current_dir(&self.dir));
        let http = http_client(Some(&self.authority.pem()));
        process
            .wait_started(async || {
                fetch(http.get(&health).bearer_auth(self.token(TEST))).await.map(drop)
            })
            .await;
        self.servers.lock()[server as usize] = Some(process.quiet());
    }

    fn write_files(&self) {
        let write = |name: &str, contents: &str| {
            fs::write(self.dir.path().join(name), contents).expect(name)
        };
        let serving = self.authority.loopback_server();
        write("ca.crt", &self.authority.pem());
        write("tls.crt", &serving.certificate);
        write("tls.key", &serving.key);

        let signing = rcgen::KeyPair::generate().unwrap();
        write("sa.key", &signing.serialize_pem());
        write("sa.pub", &signing.public_key_pem());

        let line = |user| format!("{},{user},{user},system:masters\n", self.token(user));
        write("tokens.csv", &[TEST, MACHINIST, CONTROLLER_MANAGER].map(line).concat());
        let credentials = json!({"token": self.token(CONTROLLER_MANAGER)});
        write(
            "kubeconfig",
            &kubeconfig::text(&self.url(), &self.authority.pem(), "default", &credentials),
        );

        let policy = json!({
            "apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"],
            "rules": [{"level": "None", "users": [TEST, CONTROLLER_MANAGER, "system:apiserver"]}, {"level": "Metadata"}],
        });
        write("audit-policy.json", &policy.to_string());
    }

    fn etcd(&self) -> Command {
        let peer_url = format!("http://127.0.0.1:{}", self.etcd_peer_port);
        let mut command = Command::new(tool("etcd"));
        command
            // Older releases refuse to start on Arm without it.
            .env("ETCD_UNSUPPORTED_ARCH", "arm64")
            .args([
                "--data-dir=etcd",
                "--unsafe-no-fsync",
                "--heartbeat-interval=50",
                "--election-timeout=250",
            ])
            .args([
                "--listen-client-urls",
                &self.etcd_url(),
                "--advertise-client-urls",
                &self.etcd_url(),
            ])
            .args(["--listen-peer-urls", &peer_url, "--initial-advertise-peer-urls", &peer_url])
            .arg(format!("--initial-cluster=default={peer_url}"));
        command
    }

    fn api_server(&self) -> Command {
        let mut command = Command::new(tool("kube-apiserver"));
        command
            // Trades memory for a start that takes less CPU.
            .env("GOGC", "300")
            .arg(format!("--etcd-servers={}", self.etcd_url()))
            .arg(format!("--secure-port={}", self.api_port))
            .args([
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                "--endpoint-reconciler-type=none",
            ])
            .args([
                "--tls-cert-file=tls.crt",
                "--tls-private-key-file=tls.key",
                "--client-ca-file=ca.crt",
            ])
            .args(["--token-auth-file=tokens.csv", "--authorization-mode=RBAC"])
            .args([
                "--service-account-key-file=sa.pub",
                "--service-account-signing-key-file=sa.key",
            ])
            .args([
                "--service-account-issuer=https://kubernetes.default.svc",
                "--service-cluster-ip-range=10.96.0.0/16",
            ])
            .args([
                "--audit-policy-file=audit-policy.json",
                "--audit-log-path=audit.log",
                "--audit-log-maxsize=10000",
            ])
            // Pods never run here, so they need not wait for their ServiceAccount.
            .args(["--disable-admission-plugins=ServiceAccount", "--allow-privileged"])
            // Nothing routes a cluster IP here, so webhooks are called at their endpoints.
            .arg("--enable-aggregator-routing")
            // As on OpenShift: blockOwnerDeletion needs the right to update the owner's finalizers.
            .arg("--enable-admission-plugins=OwnerReferencesPermissionEnforcement");
        command
    }

    fn controller_manager(&self) -> Command {
        let mut command = Command::new(tool("kube-controller-manager"));
        command.current_dir(&self.dir).args([
            "--kubeconfig=kubeconfig",
            "--controllers=garbagecollector,namespace,clusterrole-aggregation",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=200",
            "--kube-api-burst=400",
        ]);
        command
    }
}
