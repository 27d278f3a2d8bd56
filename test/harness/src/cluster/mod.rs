//! Control planes, and the pool from which tests lease them.

mod audit;
mod control_plane;
mod crds;
mod kubeconfig;
mod node;
mod snapshot;

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::{Semaphore, SemaphorePermit};

pub use self::audit::{Audit, Request};
use self::control_plane::ControlPlane;
pub use self::control_plane::Server;
pub use self::crds::Crds;
pub use self::node::Node;
use self::snapshot::Snapshot;
use crate::api::Api;
use crate::system::{scratch_dir, setting};
use crate::wait::eventually;

static IDLE: Mutex<Vec<Pooled>> = Mutex::new(Vec::new());

static LEASES: LazyLock<Semaphore> = LazyLock::new(|| {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    Semaphore::new(setting("MACHINIST_TEST_CLUSTERS").map_or(cores.min(4), |count| count as usize))
});

struct Pooled {
    plane: ControlPlane,
    crds: Crds,
    snapshot: Snapshot,
}

impl Pooled {
    async fn start(crds: Crds) -> Self {
        let plane = ControlPlane::start(&crds).await;
        let snapshot = Snapshot::take(&plane.etcd_url()).await;
        Self { plane, crds, snapshot }
    }

    async fn reuse_or_start(crds: Crds) -> Self {
        let idle = IDLE.lock().extract_if(.., |pooled| pooled.crds == crds).next();
        match idle {
            Some(pooled) if pooled.snapshot.restore(&pooled.plane.etcd_url()).await => pooled,
            _ => Self::start(crds).await,
        }
    }
}

/// A control plane that one test has to itself, with a fresh namespace. It is also an [`Api`].
///
/// It has RBAC, and controllers for owner references, namespace deletion and role aggregation.
/// It has no node: nothing makes or runs pods, and the status of a Job or a Deployment is the
/// test's to write. Declare it before the processes that use it, so that they end first.
pub struct Cluster {
    api: Api,
    access: Access,
    servers: Servers,
    kubeconfig: PathBuf,
    audit: Audit,
    dir: TempDir,
    _permit: Option<SemaphorePermit<'static>>,
}

/// How to reach a running API server.
struct Access {
    url: String,
    ca_pem: String,
    /// The test's own token, whose requests the audit log leaves out.
    test_token: String,
    machinist_token: String,
    audit_log: PathBuf,
}

enum Servers {
    Leased(Pooled),
    Dedicated(ControlPlane),
    /// A cluster that another process started, and that this one must not stop.
    External,
}

impl Cluster {
    /// Leases a control plane with our CRDs, cleared of all that earlier tests made.
    pub async fn lease() -> Self {
        Self::lease_with(Crds::Ours).await
    }

    /// Leases a control plane with other CRDs. Those that the test adds are removed afterwards.
    /// The garbage collector takes up to 30 s to learn of them.
    pub async fn lease_with(crds: Crds) -> Self {
        Self::from_pool(crds, Some(LEASES.acquire().await.unwrap())).await
    }

    /// Leases a second control plane. Calling `lease` twice could wait for ever.
    pub async fn another(&self, crds: Crds) -> Self {
        Self::from_pool(crds, None).await
    }

    /// Starts a control plane that the test may stop and restart. That takes seconds of CPU.
    pub async fn dedicated(crds: Crds) -> Self {
        Self::dedicated_in(&fresh_namespace(), crds).await
    }

    /// [`dedicated`](Self::dedicated), with a namespace of this name.
    pub async fn dedicated_in(namespace: &str, crds: Crds) -> Self {
        let plane = ControlPlane::start(&crds).await;
        Self::open(namespace, plane.access(), Servers::Dedicated(plane), None).await
    }

    async fn from_pool(crds: Crds, permit: Option<SemaphorePermit<'static>>) -> Self {
        let pooled = Pooled::reuse_or_start(crds).await;
        Self::open(&fresh_namespace(), pooled.plane.access(), Servers::Leased(pooled), permit).await
    }

    async fn open(
        namespace: &str,
        access: Access,
        servers: Servers,
        permit: Option<SemaphorePermit<'static>>,
    ) -> Self {
        let mut cluster = Self {
            api: access.api().create_namespace(namespace).await,
            audit: Audit::from_now(access.audit_log.clone()),
            access,
            servers,
            kubeconfig: PathBuf::new(),
            dir: scratch_dir(),
            _permit: permit,
        };
        cluster.kubeconfig = cluster.kubeconfig_through(cluster.url(), &cluster.ca_pem());
        cluster
    }

    /// A kubeconfig for the user `machinist`, who may do anything.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// The requests since the lease began.
    pub fn audit(&self) -> &Audit {
        &self.audit
    }

    /// The requests from now on.
    pub fn audit_from_now(&self) -> Audit {
        Audit::from_now(self.access.audit_log.clone())
    }

    /// See [`Audit::assert_at_rest`].
    pub async fn assert_at_rest(&self) {
        self.audit.assert_at_rest().await;
    }

    /// Puts a recorded object straight into etcd, with the UID, times, generation and status that
    /// the API would not accept. Store owners first, or the garbage collector takes their objects.
    pub async fn store(&self, object: &Value) {
        let text = |pointer| object.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        let collection = self.collection_path(text("/kind")).await;
        let plural = match collection.rsplit('/').next().unwrap() {
            "nodes" => "minions",
            "endpoints" => "services/endpoints",
            plural => plural,
        };
        let group = text("/apiVersion").split('/').next().unwrap();
        let custom_group =
            if group.contains('.') && !group.ends_with(".k8s.io") { group } else { "" };
        let parts = [custom_group, plural, text("/metadata/namespace"), text("/metadata/name")];
        let path: Vec<_> = parts.into_iter().filter(|part| !part.is_empty()).collect();
        let key = format!("/registry/{}", path.join("/"));
        snapshot::put(&self.plane().etcd_url(), &key, object).await;
        // A wrong key fails here.
        self.in_namespace(text("/metadata/namespace"))
            .get(text("/kind"), text("/metadata/name"))
            .await;
    }

    /// Has the API server call a Service's named port at `port` on loopback. The API would refuse
    /// such an endpoint.
    pub async fn route_service(&self, service: &str, port_name: &str, port: u16) {
        let labels = json!({"kubernetes.io/service-name": service});
        let metadata = json!({"name": service, "namespace": self.namespace(), "labels": labels});
        let ports = json!([{"name": port_name, "port": port}]);
        self.store(&json!({
            "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "metadata": metadata,
            "addressType": "IPv4", "endpoints": [{"addresses": ["127.0.0.1"]}], "ports": ports,
        }))
        .await;
        // Older API servers read this kind instead.
        self.store(&json!({
            "apiVersion": "v1", "kind": "Endpoints", "metadata": metadata,
            "subsets": [{"addresses": [{"ip": "127.0.0.1"}], "ports": ports}],
        }))
        .await;
    }

    /// Kills a server of a [`dedicated`](Self::dedicated) cluster.
    pub fn stop(&self, server: Server) {
        assert!(
            matches!(self.servers, Servers::Dedicated(_)),
            "only the servers of Cluster::dedicated may be stopped"
        );
        self.plane().stop_server(server);
    }

    /// Starts a server again, on the same port and data, after killing it if it runs. Returns
    /// when the API server is ready, so etcd must run first. A leased cluster allows this too.
    pub async fn restart(&self, server: Server) {
        self.plane().start_server(server).await;
        eventually("the API server is ready", async || self.request("GET", "/readyz", None).await)
            .await;
    }

    fn plane(&self) -> &ControlPlane {
        match &self.servers {
            Servers::Leased(Pooled { plane, .. }) | Servers::Dedicated(plane) => plane,
            Servers::External => panic!("a node's control plane does not offer this"),
        }
    }
}

fn fresh_namespace() -> String {
    static COUNT: AtomicU32 = AtomicU32::new(1);
    format!("test-{}", COUNT.fetch_add(1, Ordering::Relaxed))
}

impl Access {
    fn api(&self) -> Api {
        Api::new(&self.url, &self.ca_pem, &self.test_token)
    }
}

impl Deref for Cluster {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if let Servers::Leased(pooled) = std::mem::replace(&mut self.servers, Servers::External) {
            IDLE.lock().push(pooled);
        }
    }
}
