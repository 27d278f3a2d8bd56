//! One run's control plane, registry, proxy, manager and nodes.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use futures::FutureExt;
use machinist_harness::{Cluster, Crds, Machinist, Process, scratch_dir, timeout};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::time::sleep;

use crate::nodes::{Machine, run_kubelets};
use crate::pool::Pool;
use crate::proxy::{Proxy, Sender};
use crate::resource_override::Webhook;
use crate::settings;
use crate::store::{HOST, Store};

const TICK: Duration = Duration::from_millis(20);

/// A CRD for another project's kind, which accepts anything.
pub(crate) fn schemaless_crd(api_version: &str, kind: &str) -> Value {
    let (group, version) = api_version.split_once('/').unwrap();
    let plural = kind.to_lowercase() + "s";
    let version = json!({
        "name": version, "served": true, "storage": true, "subresources": {"status": {}},
        "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
    });
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {"group": group, "scope": "Cluster", "names": {"kind": kind, "plural": plural}, "versions": [version]},
    })
}

/// Ours, and those of the other kinds that are watched where they exist.
static CRDS: LazyLock<TempDir> = LazyLock::new(|| {
    let others = [
        ("config.openshift.io/v1", "APIServer"),
        ("config.openshift.io/v1", "ClusterOperator"),
        ("config.openshift.io/v1", "ClusterVersion"),
        ("config.openshift.io/v1", "FeatureGate"),
        ("operator.openshift.io/v1", "OpenShiftControllerManager"),
        ("machineconfiguration.openshift.io/v1", "KubeletConfig"),
        ("machineconfiguration.openshift.io/v1", "ContainerRuntimeConfig"),
    ];
    let others = others.map(|(api_version, kind)| schemaless_crd(api_version, kind));
    let dir = scratch_dir();
    for (index, crd) in Crds::Ours.load().iter().chain(&others).enumerate() {
        std::fs::write(dir.path().join(format!("{index}.yaml")), crd.to_string()).unwrap();
    }
    dir
});

pub(crate) struct World {
    pub(crate) manager: RefCell<Option<Rc<Manager>>>,
    pub(crate) flags: RefCell<Vec<String>>,
    pub(crate) pool: OnceCell<Pool>,
    /// What the operand's pods would run. Its requests do not pass the proxy.
    pub(crate) webhook: OnceCell<Webhook>,
    pub(crate) proxy: Arc<Proxy>,
    /// Held while the test needs the API server, and while it restarts a server.
    pub(crate) servers: tokio::sync::Mutex<()>,
    /// Whether the manager sees each of a stage's changes alone, and so makes the most writes.
    pub(crate) is_paced: Cell<bool>,
    launched: Cell<usize>,
    store: Option<Store>,
    pub(crate) cluster: Cluster,
}

pub(crate) struct Manager {
    /// The manager's ID in the proxy.
    pub(crate) id: usize,
    pub(crate) process: Machinist,
}

impl World {
    /// Gives `body` a world with no objects and no manager. A failure comes back as its report.
    pub(crate) async fn run<T>(
        flags: &[&str],
        body: impl AsyncFnOnce(&World) -> T,
    ) -> Result<T, String> {
        let cluster = Cluster::lease_with(Crds::Folder(CRDS.path().into())).await;
        let store = Store::lease().await;
        let world = Self {
            manager: RefCell::default(),
            flags: RefCell::new(flags.iter().map(ToString::to_string).collect()),
            pool: OnceCell::new(),
            webhook: OnceCell::new(),
            proxy: Proxy::new(&cluster, &store),
            servers: Default::default(),
            is_paced: Cell::new(false),
            launched: Cell::new(0),
            store: Some(store),
            cluster,
        };
        let checked = async {
            let value = tokio::select! {
                value = body(&world) => value,
                never = run_kubelets(&world) => match never {},
            };
            world.check_manager_log();
            world.proxy.invariants.at_end().await;
            world.proxy.invariants.assert_held();
            value
        };
        std::panic::AssertUnwindSafe(checked).catch_unwind().await.map_err(|panic| {
            let message = panic.downcast_ref::<String>().map(String::as_str);
            let message = message.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default();
            let log = world.manager.take().map(|manager| manager.process.log()).unwrap_or_default();
            let tail = |(whose, log): (&str, String)| {
                let lines: Vec<_> = log.lines().collect();
                format!(
                    "\n-- {whose}'s log:\n{}",
                    lines[lines.len().saturating_sub(12)..].join("\n")
                )
            };
            let agents = world.machines().into_iter().map(|machine| (machine.name, machine.log()));
            let logs: String = [("the manager", log)].into_iter().chain(agents).map(tail).collect();
            let history = world.proxy.ledger.lock().history();
            format!("{message}\n-- writes and faults:\n{history}{logs}")
        })
    }

    pub(crate) fn store(&self) -> &Store {
        self.store.as_ref().unwrap()
    }

    pub(crate) fn pool(&self) -> &Pool {
        self.pool.get().unwrap()
    }

    pub(crate) fn manager(&self) -> Rc<Manager> {
        self.manager.borrow().clone().unwrap()
    }

    pub(crate) fn machines(&self) -> Vec<Arc<Machine>> {
        self.proxy.invariants.nodes.machines.lock().clone()
    }

    fn check_manager_log(&self) {
        if let Some(manager) = &*self.manager.borrow() {
            self.proxy.invariants.check_log(&manager.process.log());
        }
    }

    /// Kills whoever sends the calls with this label, and starts a successor.
    pub(crate) async fn replace_sender(&self, label: &str) {
        let Some(machine) = self.machines().into_iter().find(|it| label.starts_with(it.name))
        else {
            return self.replace_manager().await;
        };
        self.proxy.note(&format!("the agent of {} restarts", machine.name));
        machine.replace_agent();
    }

    /// Starts one more manager, on a port of the proxy that is its own.
    pub(crate) async fn launch(&self) -> Manager {
        let id = self.launched.replace(self.launched.get() + 1);
        let url = self.proxy.listen(Sender::Manager(id)).await;
        let flags = self.flags.borrow();
        let launcher = Machinist::launcher(settings::binary(), &self.cluster)
            .kubeconfig(self.cluster.kubeconfig_through(&url, &self.cluster.ca_pem()))
            .env("HTTP_PROXY", &url)
            .args(&["--insecure-registry", HOST])
            .args(&flags.iter().map(String::as_str).collect::<Vec<_>>());
        Manager { id, process: launcher.spawn() }
    }

    /// Kills the manager, if there is one, and starts another.
    pub(crate) async fn replace_manager(&self) {
        self.manager.borrow().iter().for_each(|manager| manager.process.kill());
        self.check_manager_log();
        let manager = self.launch().await;
        self.proxy.note(&format!("manager {} starts", manager.id));
        self.manager.replace(Some(Rc::new(manager)));
    }

    /// Runs `machinist prune --delete`, which is what clears a Job's image that arrived late.
    pub(crate) async fn prune(&self) {
        self.proxy.note("the test runs machinist prune");
        let mut command = Machinist::command(settings::binary());
        command.env("HTTP_PROXY", format!("http://{}", self.store().registry.host()));
        command.args(["prune", "--delete", "--insecure-registry", HOST]);
        command.args(["--namespace", self.cluster.namespace()]);
        let process = Process::spawn(command.arg("--kubeconfig").arg(self.cluster.kubeconfig()));
        assert!(process.wait_exit().await.success(), "machinist prune failed: {}", process.log());
    }

    /// Waits until nothing has passed the proxy for `pause`, or for `longest`.
    pub(crate) async fn lull(&self, pause: Duration, longest: Duration) -> bool {
        let began = Instant::now();
        while began.elapsed().min(self.proxy.ledger.lock().idle_for()) < pause {
            if began.elapsed() > longest {
                return false;
            }
            sleep(TICK).await;
        }
        true
    }

    /// Call this between two changes of one stage. In a paced run, it lets the manager settle.
    pub(crate) async fn pace(&self) {
        if self.is_paced.get() {
            self.lull(TICK * 10, timeout()).await;
        }
    }

    /// Repeats `probe` until it passes, but only when something has happened and ended.
    pub(crate) async fn wait_for<T>(&self, what: &str, probe: impl AsyncFn() -> Result<T, String>) {
        let (began, patience) = (Instant::now(), Duration::from_secs(1));
        // One stage with nodes is a build and a whole rollout.
        let limit = timeout() * if self.machines().is_empty() { 1 } else { 3 };
        loop {
            self.lull(TICK * 4, patience).await;
            self.proxy.invariants.assert_held();
            let (asked, activity) = (Instant::now(), self.proxy.ledger.lock().last_activity);
            let Err(seen) = probe().await else { return };
            assert!(began.elapsed() < limit, "waited in vain until {what}: {seen}");
            while asked.elapsed() < patience && self.proxy.ledger.lock().last_activity == activity {
                sleep(TICK).await;
            }
        }
    }

    /// Requires that nothing but the Lease is written during `period`.
    pub(crate) async fn assert_no_writes(&self, period: impl Future<Output = ()>) {
        let began = Instant::now();
        period.await;
        let last_write = self.proxy.ledger.lock().last_write(|_| true);
        assert!(last_write < Some(began), "the manager writes at rest");
    }
}

impl Drop for World {
    fn drop(&mut self) {
        self.manager.take();
        self.machines().iter().for_each(|machine| machine.kill_agent());
        self.webhook.take();
        self.proxy.closed.cancel();
        self.store.take().into_iter().for_each(Store::give_back);
    }
}
