//! Finds what would make the API server refuse the overridden pod.

use crate::bounds::Bounds;
use crate::change::{PodSummary, Role, SizeChange};
use crate::pod::Pod;
use crate::size::Resource;

const MAX_ANNOTATION_BYTES: usize = 256 << 10;

/// In a resize, `former` describes the pod as it was.
pub(crate) fn check(
    pod: &Pod,
    changes: &[SizeChange],
    former: Option<&[SizeChange]>,
    bounds: &Bounds,
) -> Result<(), String> {
    let before = PodSummary::of(changes, |change| change.before);
    let after = PodSummary::of(changes, |change| change.after);
    for resource in Resource::ALL {
        for change in changes {
            check_part(change, resource, bounds)?;
        }
        let (before, after) = (before.sizes.get(resource), after.sizes.get(resource));
        if let Some(field) = bounds.pod.get(resource).newly_broken(before, after) {
            let name = resource.name();
            return Err(format!("the pod would break a LimitRange's {field} for {name}"));
        }
    }

    let Some(former) = former else { return check_annotations(pod, changes) };
    let class = PodSummary::of(former, |change| change.before).qos_class;
    if after.qos_class != class && before.qos_class == class {
        return Err(format!(
            "a resize cannot change a pod's QoS class from {class:?} to {:?}",
            after.qos_class
        ));
    }
    Ok(())
}

fn check_part(change: &SizeChange, resource: Resource, bounds: &Bounds) -> Result<(), String> {
    let name = resource.name();
    let [before, after] = [change.before, change.after].map(|it| it.get(resource).defaulted());
    if change.role == Role::Pod {
        // The pod-level request has been raised to the containers' total.
        if after.limit.is_some() && after.request > after.limit {
            return Err(format!(
                "the containers would request more {name} than the pod's spec.resources allow"
            ));
        }
    } else if let Some(field) = bounds.container.get(resource).newly_broken(before, after) {
        let container = change.name;
        return Err(format!(
            "container {container:.63} would break a LimitRange's {field} for {name}"
        ));
    }
    Ok(())
}

fn check_annotations(pod: &Pod, changes: &[SizeChange]) -> Result<(), String> {
    let added = changes.iter().filter_map(|change| change.annotation.as_ref());
    let added: usize = added.map(|(key, text)| key.len() + text.len()).sum();
    let present =
        || pod.annotations().into_iter().flatten().map(|(key, text)| key.0.len() + text.0.len());
    if added > 0 && added + present().sum::<usize>() > MAX_ANNOTATION_BYTES {
        return Err("the pod's annotations would exceed 256 KiB".into());
    }
    Ok(())
}
