//! Finds what would make the API server refuse the resized pod, though it takes the submitted one.

use machinist_quantity::{Format, Quantity};

use super::bounds::Bounds;
use super::pod::{Pod, Resource};
use super::sizing::{Size, Sizes};
use super::{Resize, Role};

const MAX_ANNOTATION_BYTES: usize = 256 << 10;

pub(super) fn check(
    pod: &Pod,
    pod_level: Sizes,
    resizes: &[Resize],
    bounds: &Bounds,
) -> Result<(), String> {
    for resource in Resource::ALL {
        let name = resource.name();
        let before = |resize: &Resize| resize.before.get(resource).defaulted();
        let after = |resize: &Resize| resize.after.get(resource).defaulted();
        for resize in resizes {
            if let Some(field) =
                bounds.container.get(resource).newly_broken(before(resize), after(resize))
            {
                return Err(format!(
                    "container {} would break a LimitRange's {field} for {name}",
                    resize.name()
                ));
            }
        }

        let (before, after) = (total(resizes, before), total(resizes, after));
        let own = pod_level.get(resource);
        if own
            .defaulted()
            .request
            .is_some_and(|room| before.request <= Some(room) && after.request > Some(room))
        {
            return Err(format!(
                "the containers would request more {name} than the pod's spec.resources"
            ));
        }
        let of_pod = |sum: Size| Size {
            request: own.request.or(sum.request),
            limit: own.limit.or(sum.limit),
        };
        if let Some(field) = bounds.pod.get(resource).newly_broken(of_pod(before), of_pod(after)) {
            return Err(format!("the pod would break a LimitRange's {field} for {name}"));
        }
    }

    let added: usize = resizes
        .iter()
        .filter_map(|r| r.note.as_ref())
        .map(|(key, text)| key.len() + text.len())
        .sum();
    let present =
        || pod.annotations().into_iter().flatten().map(|(key, text)| key.0.len() + text.0.len());
    if added > 0 && added + present().sum::<usize>() > MAX_ANNOTATION_BYTES {
        return Err("the pod's annotations would exceed 256 KiB".into());
    }
    Ok(())
}

fn total(resizes: &[Resize], size: impl Fn(&Resize) -> Size) -> Size {
    Size {
        request: peak(resizes, |resize| size(resize).request),
        limit: peak(resizes, |resize| size(resize).limit),
    }
}

/// The most that runs at once: all containers and sidecars, or one init container with the
/// sidecars that start before it.
fn peak(resizes: &[Resize], amount: impl Fn(&Resize) -> Option<Quantity>) -> Option<Quantity> {
    let (mut running, mut peak) = (0_i128, None);
    for resize in resizes {
        let Some(amount) = amount(resize) else { continue };
        let with_this = running.saturating_add(amount.millis());
        peak = peak.max(Some(with_this));
        if resize.role != Role::Init {
            running = with_this;
        }
    }
    peak.map(|millis| Quantity::from_millis(millis, Format::Decimal))
}
