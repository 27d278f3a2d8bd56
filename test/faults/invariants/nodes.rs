//! Nodes are disrupted within the budget, drained and once, and the pool says nothing false of them.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use machinist_harness::{Api, condition, timeout};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::Check;
use crate::nodes::Machine;
use crate::pool::{name, text};

const MAX_UNAVAILABLE: usize = 1;
pub(crate) const NODES: &str = "/api/v1/nodes";
pub(crate) const OS_NODES: &str = "/apis/machinist.dev/v1alpha1/machineosnodes";
const PODS: &str = "/api/v1/pods";

#[derive(Default)]
pub(crate) struct Nodes {
    /// Empty in a workload without nodes.
    pub(crate) machines: Mutex<Vec<Arc<Machine>>>,
    /// By node: the request that stood when its host was last asked to reboot.
    approvals: Mutex<HashMap<&'static str, String>>,
    /// The requests for which a node has rebooted.
    spent: Mutex<HashSet<(&'static str, String)>>,
    /// The first node that was disrupted.
    pub(crate) first: OnceLock<&'static str>,
    /// What the pool's status last said of its nodes.
    claims: Mutex<Value>,
}

/// The objects of one kind, at one revision.
struct List {
    items: Vec<Value>,
    revision: String,
}

impl List {
    /// At `revision`, or else now. It waits out a restart of the API server.
    async fn read(api: &Api, path: &str, revision: Option<&str>) -> Result<Self, String> {
        let exact = revision.map(|it| format!("?resourceVersionMatch=Exact&resourceVersion={it}"));
        let (path, began) = (format!("{path}{}", exact.unwrap_or_default()), Instant::now());
        loop {
            match api.request("GET", &path, None).await {
                Err(error) if began.elapsed() > timeout() => {
                    return Err(format!("cannot read {path}: {error}"));
                }
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
                Ok(mut page) => {
                    let items = serde_json::from_value(page["items"].take()).unwrap();
                    return Ok(Self {
                        items,
                        revision: text(&page["metadata"]["resourceVersion"]),
                    });
                }
            }
        }
    }

    fn spec(&self, object: &str) -> &Value {
        let found = self.items.iter().find(|it| name(it) == object);
        found.map_or(&Value::Null, |it| &it["spec"])
    }

    fn is_cordoned(&self, node: &str) -> bool {
        self.spec(node)["unschedulable"] == true
    }
}

/// Nodes and MachineOSNodes at one revision.
struct Snapshot {
    nodes: List,
    os_nodes: List,
}

impl Snapshot {
    async fn read(api: &Api, revision: Option<&str>) -> Result<Self, String> {
        let nodes = List::read(api, NODES, revision).await?;
        Ok(Self { os_nodes: List::read(api, OS_NODES, Some(&nodes.revision)).await?, nodes })
    }

    fn request(&self, node: &str) -> &Value {
        &self.os_nodes.spec(node)["request"]
    }

    /// Whether it takes no pods, or its agent may disrupt it, or has yet to show that it is healthy.
    fn is_disrupted(&self, node: &str) -> bool {
        let spec = self.os_nodes.spec(node);
        self.nodes.is_cordoned(node)
            || spec["step"] == "Verifying"
            || matches!(spec["request"]["action"].as_str(), Some("Reboot" | "ApplyLive"))
    }

    async fn check_drained(&self, api: &Api, node: &str) -> Check {
        if !self.nodes.is_cordoned(node) {
            return Err(format!("{node} may reboot, and is not cordoned"));
        }
        let must_go = |pod: &&Value| {
            pod["spec"]["nodeName"] == node
                && pod["metadata"]["ownerReferences"][0]["kind"] != "DaemonSet"
        };
        let pods = List::read(api, PODS, Some(&self.nodes.revision)).await?;
        match pods.items.iter().find(must_go) {
            Some(pod) => Err(format!("{node} may reboot, and still has the pod {}", name(pod))),
            None => Ok(()),
        }
    }
}

impl Nodes {
    fn machines(&self) -> Vec<Arc<Machine>> {
        self.machines.lock().clone()
    }

    /// After a write of the spec of a Node or a MachineOSNode.
    pub(super) async fn check_disruptions(&self, api: &Api, stored: &Value) -> Check {
        let machines = self.machines();
        if machines.is_empty() {
            return Ok(());
        }
        let cluster = Snapshot::read(api, stored["metadata"]["resourceVersion"].as_str()).await?;
        let names = machines.iter().map(|machine| machine.name);
        let disrupted: Vec<_> = names.filter(|node| cluster.is_disrupted(node)).collect();
        disrupted.first().inspect(|node| _ = self.first.set(node));
        if disrupted.len() > MAX_UNAVAILABLE {
            return Err(format!("{disrupted:?} are over the budget of {MAX_UNAVAILABLE}"));
        }
        for node in disrupted {
            if cluster.request(node)["action"] == "Reboot" {
                cluster.check_drained(api, node).await?;
            }
        }
        Ok(())
    }

    /// Before a host runs `systemctl reboot`.
    pub(super) async fn check_reboot_call(&self, api: &Api, node: &'static str) -> Check {
        let cluster = Snapshot::read(api, None).await?;
        let request = cluster.request(node);
        if request["action"] != "Reboot" {
            return Err(format!("{node} is told to reboot, with no approval"));
        }
        self.approvals.lock().insert(node, text(&request["id"]));
        cluster.check_drained(api, node).await
    }

    /// When a host obeys.
    pub(super) fn check_reboot(&self, node: &'static str) -> Check {
        let approval = self.approvals.lock().get(node).cloned();
        if approval.is_some_and(|id| !self.spent.lock().insert((node, id))) {
            return Err(format!("{node} reboots twice for one approval"));
        }
        Ok(())
    }

    /// A status comes from caches, so it may be behind the hosts. It must never be ahead of them.
    pub(super) async fn check_pool_status(&self, api: &Api, pool: &Value) -> Check {
        let (machines, status) = (self.machines(), &pool["status"]);
        let [all, updated, ready, degraded] = ["m", "updatedM", "readyM", "degradedM"]
            .map(|start| status[format!("{start}achineCount")].as_u64().unwrap_or(0) as usize);
        let is = |kind| condition(pool, kind)["status"] == "True";
        let is_done =
            is("Updated") || is("Ready") && condition(pool, "Ready")["reason"] == "NodesUpdated";
        // The render controller writes the rest of the status, and leaves these as they are.
        let claims = json!([all, updated, ready, degraded, is_done, is("NodeDegraded")]);
        if machines.is_empty()
            || std::mem::replace(&mut *self.claims.lock(), claims.clone()) == claims
        {
            return Ok(());
        }

        let nodes = List::read(api, NODES, pool["metadata"]["resourceVersion"].as_str()).await?;
        let image = wanted_image(pool);
        let running: Vec<_> = machines.iter().filter(|machine| machine.runs(&image)).collect();
        let in_service = running.iter().filter(|it| !nodes.is_cordoned(it.name)).count();
        let troubled = machines.iter().filter(|machine| *machine.has_had_trouble.lock()).count();
        let falsehoods = [
            (all > machines.len(), "nodes that do not exist"),
            (updated > running.len(), "updated nodes that do not run its image"),
            (ready > in_service, "ready nodes that are cordoned, or do not run its image"),
            (degraded > troubled, "degraded nodes on which nothing has failed"),
            (is("NodeDegraded") && troubled == 0, "a degraded node, though nothing has failed"),
            (is_done && in_service < machines.len(), "that all nodes are updated"),
        ];
        let found = falsehoods.into_iter().find(|(applies, _)| *applies);
        found.map_or(Ok(()), |(_, claim)| Err(format!("the pool claims {claim}: {status}")))
    }

    /// At the end of a run.
    pub(super) async fn check_rest(&self, api: &Api) -> Check {
        for machine in self.machines() {
            let (node, host) = (machine.name, &machine.host);
            let leftovers = [
                (List::read(api, NODES, None).await?.is_cordoned(node), "cordoned"),
                (
                    !machine.runs(&host.next_boot().reference),
                    "to boot an image that it does not run",
                ),
                (host.is_timer_armed(), "with its rollback timer armed"),
            ];
            if let Some((_, how)) = leftovers.into_iter().find(|(applies, _)| *applies) {
                return Err(format!("{node} is left {how}"));
            }
        }
        Ok(())
    }
}

/// The latest image that was handed over, or the last good one if that is bad.
fn wanted_image(pool: &Value) -> String {
    let record = pool["metadata"]["annotations"]["machinist.dev/rollout"].as_str();
    let record: Value = serde_json::from_str(record.unwrap_or("null")).unwrap();
    let is_bad = record["bad"][0]["image"] == record["target"];
    let wanted = &record[if is_bad { "lastGood" } else { "target" }];
    wanted["reference"].as_str().unwrap_or_default().into()
}
