//! The MachineOSNodes. There may be thousands, so only a row is kept of each, and a watch updates
//! single rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::StreamExt;
use futures::stream::{self, BoxStream, Stream};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::{ApiResource, DynamicObject, WatchEvent, WatchParams};
use machinist_api::node::{Cause, Drift, HostImage, MachineOSNode, Step};
use serde::Serialize;

use super::{LONGEST_WATCH, RETRY, SETTLE};
use crate::cluster::{Cluster, Query};
use crate::terminal;

#[derive(Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Node {
    pub(super) name: String,
    pub(super) pool: String,
    pub(super) step: Step,
    pub(super) since: Option<Timestamp>,
    pub(super) waiting_for: Option<Cause>,
    pub(super) target: Option<String>,
    pub(super) booted: Option<String>,
    pub(super) applied: Option<String>,
    pub(super) staged: Option<String>,
    pub(super) drift: Option<Drift>,
    pub(super) secret_problems: Vec<Cause>,
    pub(super) warnings: Vec<Cause>,
}

impl Node {
    fn of(object: DynamicObject) -> Arc<Self> {
        let name = object.name_any();
        let pool = object.data["spec"]["pool"].as_str().unwrap_or_default().to_owned();
        let node: MachineOSNode = match object.try_parse() {
            Ok(node) => node,
            Err(error) => {
                let cause = Cause { reason: "InvalidObject".into(), message: error.to_string() };
                return Arc::new(Self { name, pool, warnings: vec![cause], ..Self::default() });
            }
        };
        let secret_problems = node.secret_problems();
        let (spec, status) = (node.spec, node.status.unwrap_or_default());
        Arc::new(Self {
            name,
            pool,
            step: spec.step,
            since: spec.since.map(|time| time.0),
            waiting_for: spec.waiting_for,
            target: spec.target.map(|target| target.reference),
            booted: status.booted.map(by_digest),
            applied: status.applied.map(by_digest),
            staged: status.staged.map(by_digest),
            drift: status.drift,
            secret_problems,
            warnings: status.unsupported.into_iter().chain(status.warnings).collect(),
        })
    }
}

/// A host that was installed from a tag has no digest in its reference.
fn by_digest(HostImage { reference, digest, .. }: HostImage) -> String {
    if reference.contains('@') || digest.is_empty() {
        reference
    } else {
        format!("{reference}@{digest}")
    }
}

/// The rows by name, or why they could not be read.
pub(super) type Nodes = Result<BTreeMap<String, Arc<Node>>, String>;

pub(super) enum Change {
    Listed(Nodes),
    Written(Arc<Node>),
    Deleted(String),
}

impl Change {
    pub(super) fn apply(self, nodes: &mut Nodes) {
        match (self, nodes) {
            (Self::Listed(listed), nodes) => *nodes = listed,
            (Self::Written(node), Ok(nodes)) => drop(nodes.insert(node.name.clone(), node)),
            (Self::Deleted(name), Ok(nodes)) => drop(nodes.remove(&name)),
            (_, Err(_)) => {}
        }
    }
}

fn query() -> Query {
    Query::new(ApiResource::erase::<MachineOSNode>(&()))
}

/// With the version from which a watch can go on. A cluster without the CRD has no rows.
pub(super) async fn read(cluster: &Cluster) -> (Nodes, Option<String>) {
    let mut nodes = BTreeMap::new();
    let add = |object: DynamicObject| drop(nodes.insert(object.name_any(), Node::of(object)));
    match cluster.for_each_served(&query(), add).await {
        Ok(version) => (Ok(nodes), version),
        Err(error) => (Err(terminal::causes(&error)), None),
    }
}

/// The changes after `version`. It lists again only when a watch fails.
pub(super) fn follow(cluster: &Cluster, version: Option<String>) -> impl Stream<Item = Change> {
    stream::unfold(Follower { cluster, version, events: None }, async |mut follower| {
        Some((follower.next().await, follower))
    })
}

struct Follower<'a> {
    cluster: &'a Cluster,
    version: Option<String>,
    events: Option<BoxStream<'static, kube::Result<WatchEvent<DynamicObject>>>>,
}

impl Follower<'_> {
    async fn next(&mut self) -> Change {
        while self.version.is_some() {
            match tokio::time::timeout(LONGEST_WATCH + RETRY, self.next_event()).await {
                Ok(Some(Some(change))) => return change,
                Ok(Some(None)) => {}
                Ok(None) | Err(_) => (self.version, self.events) = (None, None),
            }
        }
        tokio::time::sleep(RETRY).await;
        let (nodes, version) = read(self.cluster).await;
        self.version = version;
        Change::Listed(nodes)
    }

    /// `None` if the watch has failed.
    async fn next_event(&mut self) -> Option<Option<Change>> {
        if self.events.is_none() {
            let params = WatchParams::default().timeout(LONGEST_WATCH.as_secs() as u32);
            let events = self.cluster.api(&query()).watch(&params, self.version.as_ref()?).await;
            self.events = Some(events.ok()?.boxed());
        }
        let Some(event) = self.events.as_mut()?.next().await else {
            self.events = None;
            tokio::time::sleep(SETTLE).await;
            return Some(None);
        };
        let (version, change) = match event.ok()? {
            WatchEvent::Added(it) | WatchEvent::Modified(it) => {
                (it.resource_version(), Some(Change::Written(Node::of(it))))
            }
            WatchEvent::Deleted(it) => {
                (it.resource_version(), Some(Change::Deleted(it.name_any())))
            }
            WatchEvent::Bookmark(it) => (Some(it.metadata.resource_version), None),
            WatchEvent::Error(_) => return None,
        };
        self.version = version;
        Some(change)
    }
}
