//! The sizes of a pod's containers before and after a policy, and what they add up to.

use machinist_quantity::Quantity;
use serde::Serialize;

use crate::pod::{Containers, Pod, Resources};
use crate::size::{Resource, Size, Sizes};

/// The part of a pod that a [`SizeChange`] is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Role {
    /// An init container that ends before the next container starts.
    Init,
    /// An init container that keeps running.
    Sidecar,
    /// One of `spec.containers`.
    App,
    /// The pod-level `spec.resources`.
    Pod,
}

/// What a policy does to one container, or to the pod-level resources.
pub struct SizeChange<'a> {
    /// The container's name. It is empty for the pod-level resources.
    pub name: &'a str,
    /// Which part of the pod this is.
    pub role: Role,
    /// The sizes as submitted.
    pub before: Sizes,
    /// The sizes under the policy.
    pub after: Sizes,
    /// The container's place in `containers` or `initContainers`.
    pub(crate) index: usize,
    /// The `resources` field as it stands in the JSON.
    pub(crate) submitted: Option<&'a Resources>,
    /// An annotation to add, which stops a second pass from scaling the CPU request again.
    pub(crate) annotation: Option<(String, String)>,
}

/// Every part of a pod, not yet changed: containers in the order in which they start, and then
/// the pod-level resources if there are any. `None` if a quantity is too large to compute with.
pub(crate) fn unchanged<'a>(pod: &'a Pod) -> Option<Vec<SizeChange<'a>>> {
    let part = |name, role, index, submitted: Option<&'a Resources>| {
        let before = submitted.map_or(Some(Sizes::default()), Resources::sizes)?;
        Some(SizeChange { name, role, before, after: before, index, submitted, annotation: None })
    };
    let items = |list: &'a Option<Containers<'a>>| list.iter().flat_map(|it| &it.0).enumerate();
    let mut changes = Vec::new();
    for (index, container) in items(&pod.spec.init_containers) {
        let restarts = container.restart_policy.as_ref().is_some_and(|it| it.0 == "Always");
        let role = if restarts { Role::Sidecar } else { Role::Init };
        changes.push(part(&*container.name.0, role, index, container.resources.as_ref())?);
    }
    for (index, container) in items(&pod.spec.containers) {
        changes.push(part(&*container.name.0, Role::App, index, container.resources.as_ref())?);
    }

    let mut whole = part("", Role::Pod, 0, pod.spec.resources.as_ref())?;
    if whole.before != Sizes::default() {
        let totals = container_totals(&changes, |change| change.before);
        whole.before = pod_level_defaulted(whole.before, totals);
        whole.after = whole.before;
        changes.push(whole);
    }
    Some(changes)
}

/// If a pod has any pod-level limit, the API server sets each missing pod-level request to the
/// containers' total, or else to the limit.
pub(crate) fn pod_level_defaulted(own: Sizes, totals: Sizes) -> Sizes {
    if own.cpu.limit.is_none() && own.memory.limit.is_none() {
        return own;
    }
    Sizes::from_fn(|resource| {
        let Size { request, limit } = own.get(resource);
        Size { request: request.or(totals.get(resource).request).or(limit), limit }
    })
}

/// The most that a pod's containers request, and may use, at one time.
pub(crate) fn container_totals(changes: &[SizeChange], sizes: fn(&SizeChange) -> Sizes) -> Sizes {
    Sizes::from_fn(|resource| Size {
        request: peak(changes, &|change| sizes(change).get(resource).defaulted().request),
        limit: peak(changes, &|change| sizes(change).get(resource).limit),
    })
}

/// What runs at once is all containers and sidecars, or one init container with the sidecars that
/// start before it.
fn peak(
    changes: &[SizeChange],
    amount: &dyn Fn(&SizeChange) -> Option<Quantity>,
) -> Option<Quantity> {
    let (mut running, mut peak, mut format) = (0_i128, None, None);
    for change in changes.iter().filter(|change| change.role != Role::Pod) {
        let Some(amount) = amount(change) else { continue };
        let with_this = running.saturating_add(amount.millis());
        peak = peak.max(Some(with_this));
        format = format.or(Some(amount.format()));
        if change.role != Role::Init {
            running = with_this;
        }
    }
    Some(Quantity::from_millis(peak?, format?))
}

/// How soon a pod is evicted when its node runs short, in Kubernetes' terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum QosClass {
    /// No requests and no limits.
    BestEffort,
    /// Anything between the other two.
    Burstable,
    /// Limits for both CPU and memory, and requests that equal them.
    Guaranteed,
}

impl QosClass {
    fn of(size: Size) -> Self {
        match (size.request.unwrap_or_default(), size.enforced_limit()) {
            (request, None) if request <= Quantity::ZERO => Self::BestEffort,
            (request, Some(limit)) if request == limit => Self::Guaranteed,
            _ => Self::Burstable,
        }
    }
}

/// A pod as a whole.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PodSummary {
    /// The pod-level values where they are set, and else the containers' totals. The scheduler
    /// reserves these requests.
    pub sizes: Sizes,
    /// The class that the API server gives to the pod.
    pub qos_class: QosClass,
}

impl PodSummary {
    pub(crate) fn of(changes: &[SizeChange], sizes: fn(&SizeChange) -> Sizes) -> Self {
        let totals = container_totals(changes, sizes);
        let pod_level = changes.last().filter(|change| change.role == Role::Pod);
        let own = pod_level.map(sizes).unwrap_or_default();
        // Pod-level resources alone decide the class.
        let deciding = pod_level.map_or(changes, std::slice::from_ref);
        let classes = deciding.iter().flat_map(|change| {
            Resource::ALL.map(|resource| QosClass::of(sizes(change).get(resource).defaulted()))
        });
        let common = classes.reduce(|a, b| if a == b { a } else { QosClass::Burstable });
        Self {
            sizes: Sizes::from_fn(|resource| Size {
                request: own.get(resource).request.or(totals.get(resource).request),
                limit: own.get(resource).limit.or(totals.get(resource).limit),
            }),
            qos_class: common.unwrap_or(QosClass::BestEffort),
        }
    }
}
