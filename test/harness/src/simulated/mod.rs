//! Agents and kubelets that play their part of a rollout through the real API server.

mod host;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use kube::ResourceExt;
use machinist_api::node::{MachineOSNode, MachineOSNodeStatus};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio::time::sleep;

pub use self::host::{Flaw, SimulatedHost};
use crate::Api;

const COLLECTION: &str = "/apis/machinist.dev/v1alpha1/machineosnodes";
const WRITES_AT_ONCE: usize = 16;
const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// An agent for every MachineOSNode, all on one watch. They stop when this is dropped.
///
/// ```no_run
/// # use machinist_harness::{Cluster, Flaw, SimulatedAgents};
/// # async fn test(cluster: Cluster, old: &str, bad: String) {
/// let agents = SimulatedAgents::start(&cluster, old);
/// agents.add_node("a", serde_json::json!({"role": "worker"})).await;
/// agents.script_all(|host| _ = host.flaws.insert(bad.clone(), Flaw::FailsUnit));
/// assert!(agents.host("a").reboots.is_empty());
/// # }
/// ```
pub struct SimulatedAgents {
    shared: Arc<Shared>,
    _tasks: JoinSet<()>,
}

struct Shared {
    api: Api,
    state: Mutex<State>,
    woken: mpsc::UnboundedSender<String>,
    writes: Semaphore,
}

struct State {
    /// What a new host is like.
    template: SimulatedHost,
    machines: HashMap<String, Machine>,
}

#[derive(Default)]
struct Machine {
    host: SimulatedHost,
    object: Option<MachineOSNode>,
    /// The last status that was written, with its object's UID.
    reported: Option<(Option<String>, MachineOSNodeStatus)>,
    is_node_outdated: bool,
    is_busy: bool,
}

impl State {
    fn machine(&mut self, name: &str) -> &mut Machine {
        let new = || Machine { host: self.template.clone(), ..Machine::default() };
        self.machines.entry(name.to_owned()).or_insert_with(new)
    }
}

impl SimulatedAgents {
    /// Every host begins on `image`, a reference by digest.
    pub fn start(api: &Api, image: &str) -> Self {
        let template = SimulatedHost { booted: image.to_owned(), ..SimulatedHost::default() };
        let (woken, mut names) = mpsc::unbounded_channel();
        let state = Mutex::new(State { template, machines: HashMap::new() });
        let writes = Semaphore::new(WRITES_AT_ONCE);
        let shared = Arc::new(Shared { api: api.clone(), state, woken, writes });
        let (mut tasks, watcher, server) = (JoinSet::new(), shared.clone(), shared.clone());
        tasks.spawn(async move {
            loop {
                let _ = watcher.watch().await;
                sleep(RETRY_PAUSE).await;
            }
        });
        tasks.spawn(async move {
            let mut serving = JoinSet::new();
            while let Some(name) = names.recv().await {
                while serving.try_join_next().is_some() {}
                if !std::mem::replace(&mut server.state.lock().machine(&name).is_busy, true) {
                    serving.spawn(server.clone().serve(name));
                }
            }
        });
        Self { shared, _tasks: tasks }
    }

    /// Registers a Node that is Ready.
    pub async fn add_node(&self, name: &str, labels: Value) {
        let (metadata, status) =
            (json!({"name": name, "labels": labels}), node_status(&self.host(name)));
        let node =
            json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status});
        self.shared.api.create(node).await;
    }

    /// A node's host as it is now.
    pub fn host(&self, name: &str) -> SimulatedHost {
        self.shared.state.lock().machine(name).host.clone()
    }

    /// Changes one host, whose agent then looks at its object again.
    pub fn script(&self, name: &str, change: impl FnOnce(&mut SimulatedHost)) {
        change(&mut self.shared.state.lock().machine(name).host);
        let _ = self.shared.woken.send(name.to_owned());
    }

    /// Changes every host, and those that are yet to come.
    pub fn script_all(&self, change: impl Fn(&mut SimulatedHost)) {
        let mut state = self.shared.state.lock();
        change(&mut state.template);
        for (name, machine) in &mut state.machines {
            change(&mut machine.host);
            let _ = self.shared.woken.send(name.clone());
        }
    }
}

fn node_status(host: &SimulatedHost) -> Value {
    let ready = json!({"type": "Ready", "status": if host.is_ready() { "True" } else { "False" }});
    json!({"conditions": [ready], "nodeInfo": {"bootID": host.boot_id()}})
}

impl Shared {
    async fn watch(&self) -> reqwest::Result<()> {
        #[derive(Deserialize)]
        struct Event {
            r#type: String,
            object: MachineOSNode,
        }
        let request = self.api.builder("GET", &format!("{COLLECTION}?watch=1&resourceVersion=0"));
        let mut response = request.timeout(Duration::from_secs(24 * 3600)).send().await?;
        let mut buffer = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            buffer.extend_from_slice(&chunk);
            while let Some(end) = buffer.iter().position(|byte| *byte == b'\n') {
                let line = Vec::from_iter(buffer.drain(..=end));
                let Ok(Event { r#type, object }) = serde_json::from_slice(&line) else {
                    return Ok(());
                };
                let name = object.name_any();
                self.state.lock().machine(&name).object = (r#type != "DELETED").then_some(object);
                let _ = self.woken.send(name);
            }
        }
        Ok(())
    }

    /// Writes what a host has to report, until nothing is left.
    async fn serve(self: Arc<Self>, name: String) {
        let _turn = self.writes.acquire().await;
        while let Some((node, report)) = self.next_writes(&name) {
            // The kubelet comes up before the agent does.
            if let Some(status) = node {
                let written = self.api.try_patch_status("Node", &name, status).await;
                if written.is_err_and(|error| error.code != 404) {
                    self.state.lock().machine(&name).is_node_outdated = true;
                    sleep(RETRY_PAUSE).await;
                }
            }
            let Some((uid, status)) = report else { continue };
            let patch = json!([
                {"op": "test", "path": "/metadata/uid", "value": uid},
                {"op": "add", "path": "/status", "value": status},
            ]);
            match self.api.try_patch("MachineOSNode", &format!("{name}/status"), patch).await {
                Err(error) if !matches!(error.code, 404 | 422) => sleep(RETRY_PAUSE).await,
                _ => self.state.lock().machine(&name).reported = Some((uid, status)),
            }
        }
    }

    #[expect(clippy::type_complexity, reason = "the statuses of the Node and of its MachineOSNode")]
    fn next_writes(
        &self,
        name: &str,
    ) -> Option<(Option<Value>, Option<(Option<String>, MachineOSNodeStatus)>)> {
        let mut state = self.state.lock();
        let Machine { host, object, reported, is_node_outdated, is_busy } = state.machine(name);
        let before = (host.boot_id(), host.is_ready());
        let report = object.as_ref().and_then(|object| Some((object.uid(), host.answer(object)?)));
        let report = report.filter(|report| Some(report) != reported.as_ref());
        let has_changed =
            std::mem::take(is_node_outdated) || before != (host.boot_id(), host.is_ready());
        let node = (has_changed && host.fixed_boot_id.is_none()).then(|| node_status(host));
        *is_busy = node.is_some() || report.is_some();
        is_busy.then_some((node, report))
    }
}
