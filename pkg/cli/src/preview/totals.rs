//! What many pods request, before and after.

use machinist_sizing::{PerResource, PodSummary, Resource};
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

#[derive(Default)]
pub(super) struct Totals {
    pub(super) pods: u64,
    pub(super) requests: PerResource<Requested>,
}

/// In thousandths of a core or a byte.
#[derive(Clone, Copy, Default)]
pub(super) struct Requested {
    pub(super) before: i128,
    pub(super) after: i128,
    /// What all nodes can allocate, or 0 if no node is known.
    allocatable: i128,
}

impl Requested {
    /// Negative if the requests rise.
    pub(super) fn freed(self) -> i128 {
        self.before.saturating_sub(self.after)
    }

    pub(super) fn freed_percent(self) -> Option<f64> {
        (self.allocatable > 0).then(|| self.freed() as f64 * 100.0 / self.allocatable as f64)
    }
}

impl Totals {
    pub(super) fn add(&mut self, pods: u64, before: &PodSummary, after: &PodSummary) {
        let requests = PerResource::from_fn(|resource| {
            let [before, after] = [before, after].map(|pod| {
                let request = pod.sizes.get(resource).request.unwrap_or_default();
                request.millis().saturating_mul(pods.into())
            });
            Requested { before, after, allocatable: 0 }
        });
        self.absorb(&Self { pods, requests });
    }

    pub(super) fn absorb(&mut self, other: &Self) {
        self.pods = self.pods.saturating_add(other.pods);
        self.requests = PerResource::from_fn(|resource| {
            let (own, other) = (self.requests.get(resource), other.requests.get(resource));
            let before = own.before.saturating_add(other.before);
            Requested { before, after: own.after.saturating_add(other.after), ..own }
        });
    }

    pub(super) fn against(self, allocatable: PerResource<i128>) -> Self {
        let weighed = |it| Requested { allocatable: allocatable.get(it), ..self.requests.get(it) };
        Self { pods: self.pods, requests: PerResource::from_fn(weighed) }
    }

    pub(super) fn has_changed(&self) -> bool {
        Resource::ALL.into_iter().any(|resource| self.requests.get(resource).freed() != 0)
    }
}

impl Serialize for Totals {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        let mut map = output.serialize_map(None)?;
        map.serialize_entry("pods", &self.pods)?;
        let PerResource { cpu, memory } = self.requests;
        for (key, requested, step) in [("cpuMillicores", cpu, 1), ("memoryBytes", memory, 1000)] {
            let whole =
                |millis: i128| (millis / step).clamp(i64::MIN.into(), i64::MAX.into()) as i64;
            let figures = serde_json::json!({
                "before": whole(requested.before),
                "after": whole(requested.after),
                "freed": whole(requested.freed()),
                "freedPercentOfAllocatable": requested.freed_percent(),
            });
            map.serialize_entry(key, &figures)?;
        }
        map.end()
    }
}
