//! Applies a policy to a whole pod.

use machinist_api::autoscaling::OverridePolicy;
use machinist_quantity::Quantity;
use sha2::{Digest, Sha256};

use crate::bounds::Bounds;
use crate::change::{self, PodSummary, Role, SizeChange, container_totals, pod_level_defaulted};
use crate::patch::Patch;
use crate::pod::Pod;
use crate::policy::validate_cluster;
use crate::rules::{CpuBasis, SizingRules, at_least};
use crate::size::{Resource, Size, Sizes};
use crate::validity;

/// A pod asks for the SELinux type `spc_t` with this label and any value but `false`.
pub(crate) const RELABEL_LABEL: &str = "forceselinuxrelabel.admission.node.openshift.io/enabled";
const ANNOTATION_DOMAIN: &str = "clusterresourceoverrides.admission.autoscaling.openshift.io";
const TOO_LARGE: &str = "a quantity is over 1e27";

/// What is being done to the pod.
#[derive(Clone, Copy)]
pub enum Operation<'a> {
    /// The pod is new.
    Create,
    /// The pod is resized in place, and was this before.
    Resize(&'a Pod<'a>),
}

/// What a policy does to one pod.
///
/// A pod that the API server would take stays one that it takes, and a plan for the result
/// changes nothing.
pub struct SizingPlan<'a> {
    pod: &'a Pod<'a>,
    relabels: bool,
    /// Each container in the order of starting, then the pod-level resources if there are any.
    /// It is empty if a quantity is too large to compute with.
    pub changes: Vec<SizeChange<'a>>,
    /// What was left undone, and why.
    pub warnings: Vec<String>,
}

impl<'a> SizingPlan<'a> {
    /// `bounds` are those of the LimitRanges in the pod's namespace.
    pub fn new(
        pod: &'a Pod<'a>,
        operation: Operation,
        policy: &OverridePolicy,
        bounds: &Bounds,
    ) -> Self {
        let changes = change::unchanged(pod);
        let readable = if changes.is_some() { Ok(()) } else { Err(TOO_LARGE.to_owned()) };
        let changes = changes.unwrap_or_default();
        let mut plan = Self { pod, relabels: false, changes, warnings: Vec::new() };
        // The kubelet runs a static pod from its file, whatever the API server stores.
        if pod.is_mirror() {
            return plan;
        }
        let outcome = validate_cluster(policy).and_then(|()| {
            if matches!(operation, Operation::Create) && policy.force_selinux_relabel == Some(true)
            {
                plan.relabel();
            }
            readable?;
            plan.resize(operation, policy, bounds)
        });
        if let Err(cause) = outcome {
            for change in &mut plan.changes {
                (change.after, change.annotation) = (change.before, None);
            }
            plan.warnings.push(format!("resources were not overridden: {cause}"));
        }
        plan
    }

    /// The pod as submitted.
    pub fn before(&self) -> PodSummary {
        PodSummary::of(&self.changes, |change| change.before)
    }

    /// The pod under the policy.
    pub fn after(&self) -> PodSummary {
        PodSummary::of(&self.changes, |change| change.after)
    }

    /// The JSON Patch that carries out the plan, unless nothing changes.
    pub fn patch(&self) -> Option<String> {
        let mut patch = Patch::default();
        if self.relabels {
            patch.relabel(self.pod);
        }
        patch.annotate(self.pod, &self.changes);
        if self.changes.iter().any(|change| change.after != change.before) {
            self.changes.iter().for_each(|change| patch.resize(change));
        }
        patch.finish()
    }

    fn relabel(&mut self) {
        let spec = &self.pod.spec;
        let options = spec.security_context.as_ref().and_then(|it| it.se_linux_options.as_ref());
        let is_done = options.is_some_and(|set| {
            set.0.len() == 1 && set.0.get("type").is_some_and(|name| name.0 == "spc_t")
        });
        let is_wanted = self.pod.label(RELABEL_LABEL).is_some_and(|value| value != "false")
            && spec.volumes.iter().flatten().any(|it| it.persistent_volume_claim.is_some());
        if is_done || !is_wanted {
            return;
        }
        if spec.os.as_ref().is_some_and(|os| os.name.0 == "windows") {
            let warning = "SELinux options were not overridden: a Windows pod cannot have any";
            self.warnings.push(warning.into());
        } else {
            self.relabels = true;
        }
    }

    fn resize(
        &mut self,
        operation: Operation,
        policy: &OverridePolicy,
        bounds: &Bounds,
    ) -> Result<(), String> {
        let former = match operation {
            Operation::Create => None,
            Operation::Resize(old) => Some(change::unchanged(old).ok_or(TOO_LARGE)?),
        };
        // The API server refuses a resize that adds, removes or reorders containers.
        let former_at = |index: usize| Some(former.as_ref()?.get(index)?.before);
        let count = self.changes.iter().filter(|change| change.role != Role::Pod).count();
        let (containers, pod_level) = self.changes.split_at_mut(count);
        let mut pod_level = pod_level.first_mut();

        let mut pod_rules = SizingRules {
            policy,
            ranges: &bounds.pod,
            least_cpu_limit: None,
            most_cpu_limit: None,
        };
        // A pod-level CPU limit that stays bounds the containers. A new one makes room for them.
        let most_cpu_limit = pod_level.as_ref().and_then(|whole| {
            let is_replaced = is_cpu_due(&pod_rules, whole.before, former_at(count))
                && pod_rules.cpu_limit(whole.before.memory).is_some();
            if is_replaced { None } else { whole.before.cpu.limit }
        });
        let rules = SizingRules { ranges: &bounds.container, most_cpu_limit, ..pod_rules };
        for (index, change) in containers.iter_mut().enumerate() {
            let former = former_at(index);
            apply(&rules, self.pod, change, former);
            change.annotation = annotation(policy, self.pod, change, former);
        }

        if let Some(whole) = &mut pod_level {
            let before = container_totals(containers, |change| change.before);
            let after = container_totals(containers, |change| change.after);
            let limits = containers.iter().map(|change| change.after.cpu.limit);
            pod_rules.least_cpu_limit = limits.chain([after.cpu.request]).max().flatten();
            // A request that equals the containers' total is usually the API server's default.
            whole.after = Sizes::from_fn(|resource| match whole.before.get(resource) {
                own if own.request.is_some() && own.request == before.get(resource).request => {
                    Size { request: after.get(resource).request, ..own }
                }
                own => own,
            });
            apply(&pod_rules, self.pod, whole, former_at(count));
            let covering = Sizes::from_fn(|resource| {
                let (own, needed) = (whole.after.get(resource), after.get(resource).request);
                Size { request: own.request.map(|request| at_least(request, needed)), ..own }
            });
            whole.after = pod_level_defaulted(covering, after);
            whole.annotation = annotation(policy, self.pod, whole, former_at(count));
        }

        validity::check(self.pod, &self.changes, former.as_deref(), bounds)?;
        self.warn_of_kept_reservation();
        Ok(())
    }

    fn warn_of_kept_reservation(&mut self) {
        let Some(whole) = self.changes.last().filter(|it| it.role == Role::Pod) else { return };
        let before = container_totals(&self.changes, |change| change.before);
        let after = container_totals(&self.changes, |change| change.after);
        for resource in Resource::ALL {
            let (own, name) = (whole.after.get(resource), resource.name());
            let has_fallen = after.get(resource).request < before.get(resource).request;
            let is_kept = own.request.is_some() && own == whole.before.get(resource);
            if has_fallen && is_kept && own.enforced_limit().is_none() {
                self.warnings.push(format!(
                    "spec.resources.requests.{name} was not overridden, since the pod has no \
                     {name} limit there: the scheduler reserves as much as before"
                ));
            }
        }
    }
}

/// Sets `change.after`. In a resize, `former` is what the part had before, and a resource that the
/// resize leaves alone stays as it is: changing it could restart a container that nobody asked for.
fn apply(rules: &SizingRules, pod: &Pod, change: &mut SizeChange, former: Option<Sizes>) {
    if former.is_none_or(|former| former.memory != change.before.memory) {
        change.after.memory = rules.memory(change.after.memory);
    }
    if is_cpu_due(rules, change.before, former) {
        change.after.cpu = rules.cpu(change.after, cpu_basis(rules.policy, pod, change, former));
    }
}

fn is_cpu_due(rules: &SizingRules, submitted: Sizes, former: Option<Sizes>) -> bool {
    former.is_none_or(|former| {
        former.cpu != submitted.cpu
            || former.memory.limit != submitted.memory.limit
                && rules.cpu_limit(submitted.memory).is_some()
    })
}

fn cpu_basis(
    policy: &OverridePolicy,
    pod: &Pod,
    change: &SizeChange,
    former: Option<Sizes>,
) -> CpuBasis {
    if policy.cpu_request_to_request_percent.is_none() {
        return CpuBasis::Limit;
    }
    let recorded = |stage| pod.annotation(&annotation_key(stage, change)).map(|it| it.parse().ok());
    let request = change.before.cpu.request;
    let original = CpuBasis::of_request(recorded("original").unwrap_or(request));
    match former {
        None => original,
        Some(_) if recorded("resized") == Some(request) => CpuBasis::Scaled,
        Some(former) if former.cpu.request != request => CpuBasis::of_request(request),
        Some(_) if matches!(original, CpuBasis::Limit) => CpuBasis::Limit,
        Some(_) => CpuBasis::Scaled,
    }
}

/// API servers call a webhook again if a later one changes the pod. This annotation lets the
/// second pass tell a scaled CPU request from a submitted one.
fn annotation(
    policy: &OverridePolicy,
    pod: &Pod,
    change: &SizeChange,
    former: Option<Sizes>,
) -> Option<(String, String)> {
    policy.cpu_request_to_request_percent?;
    let original = change.before.cpu.request.unwrap_or_default();
    let result = change.after.cpu.defaulted().request.unwrap_or_default();
    if former.is_some() {
        // The API server drops a resize's annotations once admission is over.
        let has_changed = change.after.cpu != change.before.cpu;
        return has_changed.then(|| (annotation_key("resized", change), result.to_string()));
    }
    // A request that first appears now is recorded as 0.
    let key = annotation_key("original", change);
    let has_request = original != Quantity::ZERO || result != Quantity::ZERO;
    (has_request && pod.annotation(&key).is_none()).then(|| (key, original.to_string()))
}

/// The part of a key after its slash may have 63 characters, which leaves 42 for a name.
fn annotation_key(stage: &str, change: &SizeChange) -> String {
    match change.name {
        _ if change.role == Role::Pod => format!("{ANNOTATION_DOMAIN}/{stage}-pod-cpu-request"),
        name if name.len() <= 42 => format!("{ANNOTATION_DOMAIN}/{stage}-cpu-request-{name}"),
        name => {
            let hash = hex::encode(&Sha256::digest(name)[..4]);
            format!("{ANNOTATION_DOMAIN}/{stage}-cpu-request-{name:.33}-{hash}")
        }
    }
}
