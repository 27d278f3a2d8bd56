//! `machinist status`: reads the cluster once, or follows it.

mod components;
mod health;
mod nodes;
mod observed;
mod pool;
mod rollout;
mod rollout_text;
mod summary;
mod text;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use futures::stream::{self, Stream};
use futures::{StreamExt, future};
use k8s_openapi::jiff::Timestamp;
use kube::api::{ApiResource, GroupVersionKind, WatchParams};
use machinist_api::observer::ConfigObserver;
use machinist_api::originals::{
    CONTROLLER_MANAGER_OPERATOR, MACHINE_CONFIG_CONTROLLER, MACHINE_OS_BUILDER, Original,
};
use machinist_api::policy::MachineOSPolicy;
use serde_json::json;

use crate::cluster::{Cluster, Connection, Query};
use crate::terminal::{self, Format, Reader};
use nodes::Nodes;
use observed::{Observed, Part, Reading};
use summary::Summary;

/// Changes that come this close together are shown as one.
const SETTLE: Duration = Duration::from_millis(250);
/// How often a kind that cannot be read is tried again, and the lease's expiry is judged.
const RETRY: Duration = Duration::from_secs(5);
/// With `--nodes` each page grows with the cluster, so the pages come less often.
const SETTLE_PER_NODE: Duration = Duration::from_micros(500);
/// A watch whose connection went silent is given up after this long.
const LONGEST_WATCH: Duration = Duration::from_secs(60);

/// Shows what each controller has done, and what holds it up.
#[derive(Debug, Clone)]
pub struct Status {
    /// Which cluster to ask.
    pub connection: Connection,
    /// The manager's namespace.
    pub namespace: String,
    /// The namespace of the Lease.
    pub lease_namespace: String,
    /// The name of the Lease.
    pub lease_name: String,
    /// `None` is text for people.
    pub format: Option<Format>,
    /// Whether to print again whenever something changes.
    pub watch: bool,
    /// Whether a fault, or the lack of a leader, fails the command.
    pub check: bool,
    /// Whether to list the nodes that the rollout controller updates.
    pub nodes: bool,
    /// The Lease is read whichever these are.
    pub controllers: Vec<Controller>,
}

/// A controller whose work can be shown.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Controller {
    /// `render`.
    Render,
    /// `build`.
    Build,
    /// `rollout`.
    Rollout,
    /// `resource-override`.
    ResourceOverride,
    /// `config-observer`.
    ConfigObserver,
}

impl Controller {
    fn parts(self) -> &'static [Part] {
        match self {
            Self::Render => &[Part::Pools, Part::Original(MACHINE_CONFIG_CONTROLLER)],
            Self::Build => &[
                Part::Pools,
                Part::OsConfigs,
                Part::Builds,
                Part::Policies,
                Part::Original(MACHINE_OS_BUILDER),
            ],
            Self::Rollout => &[Part::Pools, Part::Policies],
            Self::ResourceOverride => &[Part::ClusterOverride, Part::Overrides],
            Self::ConfigObserver => &[
                Part::Observers,
                Part::SinkResource,
                Part::SinkConfigMap,
                Part::SinkDeployment,
                Part::Original(CONTROLLER_MANAGER_OPERATOR),
            ],
        }
    }
}

impl Status {
    /// Prints the summary once or, with `watch`, until nothing reads it.
    pub async fn run(&self) -> anyhow::Result<()> {
        let cluster = self.connection.open().await?;
        let mut queries = Vec::from(self.queries());
        queries.retain(|(part, _)| {
            *part == Part::Lease || self.controllers.iter().any(|each| each.parts().contains(part))
        });
        let first =
            queries.iter().map(async |(part, query)| (*part, read(&cluster, query).await.0));
        let mut observed = Observed(future::join_all(first).await.into_iter().collect());
        // Rights to read only some parts are common. No part at all means no cluster.
        if let (true, Some(Err(cause))) =
            (observed.0.values().all(Result::is_err), observed.0.values().next())
        {
            return Err(anyhow!("{cause}"));
        }
        let reads_nodes = self.nodes || self.controllers.contains(&Controller::Rollout);
        let (mut nodes, version) = match reads_nodes {
            true => nodes::read(&cluster).await,
            false => (Ok(BTreeMap::new()), None),
        };
        let summarize = |observed: &Observed, nodes: &Nodes| {
            Summary::of(observed, reads_nodes.then_some(nodes), self.nodes, Timestamp::now())
        };
        let mut shown = summarize(&observed, &nodes);
        if self.show(&shown, None)? == Reader::Gone || !self.watch {
            let faults = shown.faults();
            ensure!(!self.check || faults.is_empty(), "--check fails on {}", faults.join(", "));
            return Ok(());
        }
        let mut changes = stream::select_all(queries.iter().map(|(part, query)| {
            follow(&cluster, query).map(|reading| Change::Part(*part, reading)).boxed_local()
        }));
        if reads_nodes {
            changes.push(nodes::follow(&cluster, version).map(Change::Node).boxed_local());
        }
        loop {
            if let Ok(Some(change)) = tokio::time::timeout(RETRY, changes.next()).await {
                let settle =
                    SETTLE + SETTLE_PER_NODE * shown.nodes.as_ref().map_or(0, Vec::len) as u32;
                let more: Vec<_> =
                    changes.by_ref().take_until(tokio::time::sleep(settle)).collect().await;
                for change in [change].into_iter().chain(more) {
                    match change {
                        Change::Part(part, reading) => drop(observed.0.insert(part, reading)),
                        Change::Node(change) => change.apply(&mut nodes),
                    }
                }
            }
            let summary = summarize(&observed, &nodes);
            // The text says a little more than the data.
            let is_new =
                summary != shown && (self.format.is_none() || json!(summary) != json!(shown));
            if is_new && self.show(&summary, Some(&shown))? == Reader::Gone {
                return Ok(());
            }
            shown = summary;
        }
    }

    fn show(&self, summary: &Summary, before: Option<&Summary>) -> anyhow::Result<Reader> {
        match self.format {
            Some(format) if self.watch => format.print_in_stream(summary),
            Some(format) => format.print(summary),
            None => text::page(summary, before, Timestamp::now(), self.watch).print(),
        }
    }

    fn queries(&self) -> [(Part, Query); 14] {
        let kind = |group, kind| {
            Query::new(ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind)))
        };
        let machines = "machineconfiguration.openshift.io";
        let original = |original: Original| {
            (Part::Original(original), kind("coordination.k8s.io", "Lease").named(original.lease))
        };
        [
            (Part::Pools, kind(machines, "MachineConfigPool")),
            (Part::OsConfigs, kind(machines, "MachineOSConfig")),
            (Part::Builds, kind(machines, "MachineOSBuild")),
            (Part::Policies, Query::new(ApiResource::erase::<MachineOSPolicy>(&()))),
            (
                Part::ClusterOverride,
                kind("operator.autoscaling.openshift.io", "ClusterResourceOverride")
                    .named("cluster"),
            ),
            (Part::Overrides, kind("autoscaling.openshift.io", "ResourceOverride")),
            (Part::Observers, Query::new(ApiResource::erase::<ConfigObserver>(&()))),
            (
                Part::SinkResource,
                kind("operator.openshift.io", "OpenShiftControllerManager").named("cluster"),
            ),
            (
                Part::SinkConfigMap,
                kind("", "ConfigMap")
                    .within(&self.namespace)
                    .named("openshift-controller-manager-config"),
            ),
            (
                Part::SinkDeployment,
                kind("apps", "Deployment")
                    .within(&self.namespace)
                    .named("openshift-controller-manager"),
            ),
            (
                Part::Lease,
                kind("coordination.k8s.io", "Lease")
                    .within(&self.lease_namespace)
                    .named(&self.lease_name),
            ),
            original(MACHINE_CONFIG_CONTROLLER),
            original(MACHINE_OS_BUILDER),
            original(CONTROLLER_MANAGER_OPERATOR),
        ]
    }
}

enum Change {
    Part(Part, Reading),
    Node(nodes::Change),
}

async fn read(cluster: &Cluster, query: &Query) -> (Reading, Option<String>) {
    match cluster.list(query).await {
        Ok(listing) => (Ok(listing.objects), listing.version),
        Err(error) => (Err(terminal::causes(&error)), None),
    }
}

/// Reads now, and again whenever a watch says anything at all: a change, an error or its end.
fn follow<'a>(cluster: &'a Cluster, query: &'a Query) -> impl Stream<Item = Reading> + 'a {
    stream::unfold(None, async move |previous: Option<Option<String>>| {
        if let Some(version) = previous {
            let watched = async {
                let params = WatchParams {
                    field_selector: query.params.field_selector.clone(),
                    ..WatchParams::default()
                };
                cluster.api(query).watch(&params, &version?).await.ok()?.boxed().next().await?.ok()
            };
            let has_failed = matches!(tokio::time::timeout(LONGEST_WATCH, watched).await, Ok(None));
            tokio::time::sleep(if has_failed { RETRY } else { SETTLE }).await;
        }
        let (reading, version) = read(cluster, query).await;
        Some((reading, Some(version)))
    })
}
