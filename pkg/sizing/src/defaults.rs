//! What the API server does to a pod's resources before it calls a webhook.

use crate::bounds::LimitRangeSpec;
use crate::pod::{Amount, Pod, Resources};
use crate::size::{PerResource, Size, Sizes};

impl Pod<'_> {
    /// Turns a pod as its author wrote it into the pod that the webhook would be sent.
    ///
    /// Quantities are rounded, a container's missing request becomes its limit, and the
    /// namespace's LimitRanges fill in the rest.
    pub fn apply_defaults<'a>(
        &mut self,
        limit_ranges: impl Iterator<Item = &'a LimitRangeSpec> + Clone,
    ) {
        let defaults = Sizes::from_fn(|resource| {
            let each = limit_ranges.clone().map(|range| range.container_defaults(resource));
            each.fold(Size::default(), |first, next| Size {
                request: first.request.or(next.request),
                limit: first.limit.or(next.limit),
            })
        });
        let lists = [&mut self.spec.init_containers, &mut self.spec.containers];
        for container in lists.into_iter().flatten().flat_map(|list| &mut list.0) {
            let own = stored(container.resources.unwrap_or_default());
            let (requests, limits) =
                (own.requests.unwrap_or_default(), own.limits.unwrap_or_default());
            container.resources = Some(Resources {
                requests: Some(PerResource::from_fn(|resource| {
                    let default = defaults.get(resource).request.map(Amount::Exact);
                    requests.get(resource).or(limits.get(resource)).or(default)
                })),
                limits: Some(PerResource::from_fn(|resource| {
                    limits.get(resource).or(defaults.get(resource).limit.map(Amount::Exact))
                })),
            });
        }
        self.spec.resources = self.spec.resources.map(stored);
    }
}

fn stored(resources: Resources) -> Resources {
    let section = |amounts: PerResource<Option<Amount>>| {
        PerResource::from_fn(|resource| amounts.get(resource).map(Amount::stored))
    };
    Resources { requests: resources.requests.map(section), limits: resources.limits.map(section) }
}
