//! The override itself: a pure function from a pod, a policy and a namespace's bounds to a patch.

mod bounds;
mod patch;
mod pod;
mod sizing;
#[cfg(test)]
mod tests;
mod validity;

use machinist_api::autoscaling::OverridePolicy;
use machinist_quantity::Quantity;
use sha2::{Digest, Sha256};

pub(crate) use self::bounds::{Bounds, LimitRangeSpec};
use self::patch::Patch;
use self::pod::Container;
pub(crate) use self::pod::{Pod, Text};
use self::sizing::{Rules, Sizes};
use crate::names::{ORIGINAL_REQUEST_PREFIX, RELABEL_LABEL};

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Mutation {
    /// A JSON Patch, unless nothing changes.
    pub(crate) patch: Option<String>,
    /// What was skipped, and why.
    pub(crate) warnings: Vec<String>,
}

/// `policy` must be valid. A pod that the API server would take stays one that it takes, and
/// mutating the result changes nothing.
pub(crate) fn mutate(pod: &Pod, policy: &OverridePolicy, bounds: &Bounds) -> Mutation {
    let (mut patch, mut warnings) = (Patch::default(), Vec::new());
    if policy.force_selinux_relabel == Some(true) && needs_relabel(pod) {
        if pod.spec.os.as_ref().is_some_and(|os| os.name.0 == "windows") {
            warnings
                .push("SELinux options were not overridden: a Windows pod cannot have any".into());
        } else {
            patch.relabel(pod);
        }
    }
    match resize_all(pod, policy, bounds) {
        Ok(resizes) => {
            patch.annotate(pod, &resizes);
            resizes.iter().for_each(|resize| patch.resize(resize));
        }
        Err(cause) => warnings.push(format!("resources were not overridden: {cause}")),
    }
    Mutation { patch: patch.finish(), warnings }
}

fn needs_relabel(pod: &Pod) -> bool {
    let options =
        pod.spec.security_context.as_ref().and_then(|context| context.se_linux_options.as_ref());
    pod.label(RELABEL_LABEL).is_some_and(|value| value != "false")
        && pod.spec.volumes.iter().flatten().any(|volume| volume.persistent_volume_claim.is_some())
        && !options.is_some_and(|set| {
            set.len() == 1 && set.get("type").is_some_and(|name| name == "spc_t")
        })
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Init,
    Sidecar,
    App,
}

/// What happens to one container.
struct Resize<'a> {
    container: &'a Container<'a>,
    role: Role,
    /// Its place in `containers` or `initContainers`.
    index: usize,
    before: Sizes,
    after: Sizes,
    /// An annotation to add, which records the CPU request as submitted.
    note: Option<(String, String)>,
}

impl Resize<'_> {
    fn name(&self) -> &str {
        &self.container.name.0
    }
}

/// In the order in which the containers start.
fn resize_all<'a>(
    pod: &'a Pod,
    policy: &OverridePolicy,
    bounds: &Bounds,
) -> Result<Vec<Resize<'a>>, String> {
    const TOO_LARGE: &str = "a quantity is over 1e27";
    let pod_level = sizing::read(pod.spec.resources).ok_or(TOO_LARGE)?;
    let rules = Rules { policy, ranges: &bounds.container, pod_cpu_limit: pod_level.cpu.limit };

    let init = pod.spec.init_containers.iter().flat_map(|list| &list.0).enumerate().map(
        |(index, container)| {
            let restarts =
                container.restart_policy.as_ref().is_some_and(|policy| policy.0 == "Always");
            (container, if restarts { Role::Sidecar } else { Role::Init }, index)
        },
    );
    let apps = pod
        .spec
        .containers
        .iter()
        .flat_map(|list| &list.0)
        .enumerate()
        .map(|(index, container)| (container, Role::App, index));

    let mut resizes = Vec::new();
    for (container, role, index) in init.chain(apps) {
        let before = sizing::read(container.resources).ok_or(TOO_LARGE)?;
        let key = policy.cpu_request_to_request_percent.map(|_| annotation_key(&container.name.0));
        let recorded = key.as_deref().and_then(|key| pod.annotations()?.get(key));
        let after =
            rules.resize(before, recorded.map_or(before.cpu.request, |text| text.0.parse().ok()));
        // A request that first appears now is recorded as 0, or a second pass would scale it.
        let has_request =
            after.cpu.defaulted().request.is_some_and(|request| request != Quantity::ZERO);
        let original = before.cpu.request.unwrap_or_default();
        let key = key.filter(|_| recorded.is_none() && (has_request || original != Quantity::ZERO));
        let note = key.map(|key| (key, original.to_string()));
        resizes.push(Resize { container, role, index, before, after, note });
    }
    validity::check(pod, pod_level, &resizes, bounds)?;
    Ok(resizes)
}

/// The part of a key after its slash may have 63 characters, which leaves 42 for the name.
fn annotation_key(container: &str) -> String {
    if container.len() <= 42 {
        return [ORIGINAL_REQUEST_PREFIX, container].concat();
    }
    format!(
        "{ORIGINAL_REQUEST_PREFIX}{container:.33}-{}",
        hex::encode(&Sha256::digest(container)[..4])
    )
}
