//! Runs the policy over each workload, as the API server and the webhook would.

use std::collections::BTreeMap;

use machinist_api::autoscaling::OverridePolicy;
use machinist_quantity::Quantity;
use machinist_sizing::{
    Bounds, Operation, PerResource, Pod, QosClass, Resource, Role, Size, SizeChange, Sizes,
    SizingPlan, choose_policy, exemption,
};
use serde::{Serialize, Serializer};

use super::Preview;
use super::settings::{NamespaceSettings, PreviewInputs};
use super::totals::Totals;

/// All that the command prints.
#[derive(Serialize)]
pub(super) struct Estimate {
    pub(super) workloads: Vec<CountedWorkload>,
    pub(super) namespaces: Vec<NamespaceTotals>,
    pub(super) total: Totals,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) struct WorkloadName {
    pub(super) namespace: String,
    pub(super) kind: String,
    pub(super) name: String,
}

#[derive(Serialize)]
pub(super) struct CountedWorkload {
    #[serde(flatten)]
    pub(super) workload: WorkloadChange,
    pub(super) pods: u64,
}

/// Those pods of a workload that fare alike. A workload has several in the middle of a roll.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct WorkloadChange {
    #[serde(flatten)]
    pub(super) name: WorkloadName,
    /// The object whose policy applies, as `KIND/NAME`.
    pub(super) policy: Option<String>,
    pub(super) qos_class: QosChange,
    pub(super) containers: Vec<ContainerChange>,
    pub(super) warnings: Vec<String>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(super) struct QosChange {
    pub(super) before: QosClass,
    pub(super) after: QosClass,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ContainerChange {
    pub(super) name: String,
    pub(super) role: Role,
    #[serde(serialize_with = "as_resources")]
    pub(super) before: Sizes,
    #[serde(serialize_with = "as_resources")]
    pub(super) after: Sizes,
    pub(super) rising_requests: Vec<&'static str>,
}

impl From<&SizeChange<'_>> for ContainerChange {
    fn from(change: &SizeChange) -> Self {
        let (before, after) =
            (change.before, Sizes::from_fn(|it| change.after.get(it).defaulted()));
        let request = |sizes: Sizes, resource| sizes.get(resource).request.unwrap_or_default();
        let rising =
            Resource::ALL.into_iter().filter(|it| request(after, *it) > request(before, *it));
        let rising_requests = rising.map(Resource::name).collect();
        Self { name: change.name.into(), role: change.role, before, after, rising_requests }
    }
}

/// In the shape of a container's `resources`.
fn as_resources<S: Serializer>(sizes: &Sizes, output: S) -> Result<S::Ok, S::Error> {
    let section = |pick: fn(Size) -> Option<Quantity>| -> BTreeMap<_, _> {
        let amount =
            |resource: Resource| Some((resource.name(), pick(sizes.get(resource))?.to_string()));
        Resource::ALL.into_iter().filter_map(amount).collect()
    };
    let sections = [("limits", section(|it| it.limit)), ("requests", section(|it| it.request))];
    output.collect_map(sections.into_iter().filter(|(_, amounts)| !amounts.is_empty()))
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct NamespaceTotals {
    pub(super) name: String,
    /// `None` if the Namespace was not seen.
    pub(super) opted_in: Option<bool>,
    #[serde(flatten)]
    pub(super) totals: Totals,
}

/// Keeps one entry for each workload, so that pods can be read a page at a time.
pub(super) struct Estimator<'a> {
    options: &'a Preview,
    settings: &'a PreviewInputs,
    cluster_policy: OverridePolicy,
    workloads: BTreeMap<WorkloadChange, u64>,
    namespaces: BTreeMap<String, Totals>,
}

impl<'a> Estimator<'a> {
    pub(super) fn new(
        options: &'a Preview,
        settings: &'a PreviewInputs,
        policy: OverridePolicy,
    ) -> Self {
        let (workloads, namespaces) = Default::default();
        Self { options, settings, cluster_policy: policy, workloads, namespaces }
    }

    pub(super) fn add(&mut self, name: WorkloadName, pods: u64, mut pod: Pod) {
        if self.options.namespace.as_ref().is_some_and(|only| *only != name.namespace) {
            return;
        }
        let unknown = NamespaceSettings::default();
        let namespace = self.settings.namespaces.get(&name.namespace).unwrap_or(&unknown);
        pod.apply_defaults(namespace.limit_ranges.values());
        let bounds: Bounds = namespace.limit_ranges.values().map(|it| it.bounds()).collect();

        let obstacle = self.obstacle(&name.namespace, namespace, &pod);
        let (policy, source) = if obstacle.is_some() {
            (OverridePolicy::default(), None)
        } else {
            let overrides = Vec::from_iter(&namespace.overrides);
            let (policy, matching) =
                choose_policy(&pod, self.cluster_policy, &overrides, |it| it.1);
            let chosen = matching.first().map(|(name, _)| format!("ResourceOverride/{name}"));
            (policy, chosen.or(Some("ClusterResourceOverride/cluster".into())))
        };
        let plan = SizingPlan::new(&pod, Operation::Create, &policy, &bounds);
        let (before, after) = (plan.before(), plan.after());
        self.namespaces.entry(name.namespace.clone()).or_default().add(pods, &before, &after);
        let workload = WorkloadChange {
            name,
            policy: source,
            qos_class: QosChange { before: before.qos_class, after: after.qos_class },
            containers: plan.changes.iter().map(ContainerChange::from).collect(),
            warnings: obstacle.into_iter().chain(plan.warnings).collect(),
        };
        let count = self.workloads.entry(workload).or_default();
        *count = count.saturating_add(pods);
    }

    /// Why no policy applies to the pod.
    fn obstacle(&self, name: &str, namespace: &NamespaceSettings, pod: &Pod) -> Option<String> {
        let exempt = exemption(name, namespace.run_level(), &self.options.webhook_namespace);
        if exempt.is_some() {
            exempt
        } else if pod.is_mirror() {
            Some("a mirror pod is never overridden".into())
        } else if self.options.opted_in_only && namespace.is_opted_in() != Some(true) {
            Some("the namespace has not opted in".into())
        } else {
            None
        }
    }

    pub(super) fn finish(self) -> Estimate {
        let allocatable = PerResource::from_fn(|resource| {
            self.settings.nodes.values().map(|node| node.get(resource).millis()).sum()
        });
        let mut total = Totals::default();
        self.namespaces.values().for_each(|totals| total.absorb(totals));
        let namespaces = self.namespaces.into_iter().map(|(name, totals)| NamespaceTotals {
            opted_in: self.settings.namespaces.get(&name).and_then(NamespaceSettings::is_opted_in),
            name,
            totals: totals.against(allocatable),
        });
        let counted = |(workload, pods)| CountedWorkload { workload, pods };
        Estimate {
            workloads: self.workloads.into_iter().map(counted).collect(),
            namespaces: namespaces.collect(),
            total: total.against(allocatable),
        }
    }
}
