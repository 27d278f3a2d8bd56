//! The arithmetic for one container. Inputs round up and divisions round down.

use machinist_api::autoscaling::OverridePolicy;
use machinist_quantity::{Format, Quantity};

use super::bounds::Range;
use super::pod::{Amount, PerResource, Resources};

const MI: i128 = 1 << 20;
const GI: i128 = 1 << 30;
const LEAST_CPU: Quantity = Quantity::from_millis(1, Format::Decimal);
const LEAST_MEMORY: Quantity = Quantity::from_units(MI, Format::Binary);

/// The request and limit of one resource.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Size {
    pub(super) request: Option<Quantity>,
    pub(super) limit: Option<Quantity>,
}

pub(super) type Sizes = PerResource<Size>;

impl Size {
    /// As the API server stores it: a missing request equals the limit.
    pub(super) fn defaulted(self) -> Self {
        Self { request: self.request.or(self.limit), ..self }
    }

    /// With the new values, if any, and then a request no higher than the limit.
    fn with(self, request: Option<Quantity>, limit: Option<Quantity>) -> Self {
        if request.is_none() && limit.is_none() {
            return self;
        }
        let limit = limit.or(self.limit);
        Self { request: request.or(self.request).map(|request| at_most(request, limit)), limit }
    }
}

/// `None` if a quantity is too large to compute with.
pub(super) fn read(resources: Option<Resources>) -> Option<Sizes> {
    let resources = resources.unwrap_or_default();
    let (requests, limits) =
        (resources.requests.unwrap_or_default(), resources.limits.unwrap_or_default());
    let exact =
        |amount: Option<Amount>| amount.map_or(Some(None), |amount| amount.exact().map(Some));
    let size = |request, limit| Some(Size { request: exact(request)?, limit: exact(limit)? });
    Some(Sizes {
        cpu: size(requests.cpu, limits.cpu)?,
        memory: size(requests.memory, limits.memory)?,
    })
}

/// What holds for every container of a pod.
pub(super) struct Rules<'a> {
    pub(super) policy: &'a OverridePolicy,
    pub(super) ranges: &'a PerResource<Range>,
    pub(super) pod_cpu_limit: Option<Quantity>,
}

impl Rules<'_> {
    /// `original_request` is the CPU request from before any pass.
    pub(super) fn resize(&self, sizes: Sizes, original_request: Option<Quantity>) -> Sizes {
        let with = |input: Option<Quantity>, percent: Option<i64>| {
            input.zip(percent.filter(|p| *p > 0).map(i128::from))
        };
        let cpu = |millis, format| {
            clamp(Quantity::from_millis(millis, format), LEAST_CPU, &self.ranges.cpu)
        };

        let memory_request = with(sizes.memory.limit, self.policy.memory_request_to_limit_percent)
            .map(|(limit, p)| {
                let step = if limit.format() == Format::Binary { MI } else { 1_000_000 };
                let bytes = limit.units() * p / 100 / step * step;
                clamp(
                    Quantity::from_units(bytes, limit.format()),
                    LEAST_MEMORY,
                    &self.ranges.memory,
                )
            });
        let cpu_limit =
            with(sizes.memory.limit, self.policy.limit_cpu_to_memory_percent).map(|(memory, p)| {
                at_most(
                    cpu(memory.units().saturating_mul(p * 10) / GI, Format::Decimal),
                    self.pod_cpu_limit,
                )
            });
        let original_request = original_request.filter(|request| *request != Quantity::ZERO);
        let cpu_request = with(original_request, self.policy.cpu_request_to_request_percent)
            .or(with(cpu_limit.or(sizes.cpu.limit), self.policy.cpu_request_to_limit_percent))
            .map(|(whole, p)| cpu(whole.millis() * p / 100, whole.format()));

        Sizes {
            cpu: sizes.cpu.with(cpu_request, cpu_limit),
            memory: sizes.memory.with(memory_request, None),
        }
    }
}

/// On a tie, `value` keeps its format.
fn clamp(value: Quantity, default_min: Quantity, range: &Range) -> Quantity {
    at_most(range.min.unwrap_or(default_min).max(value), range.max)
}

fn at_most(value: Quantity, ceiling: Option<Quantity>) -> Quantity {
    ceiling.map_or(value, |ceiling| value.min(ceiling))
}
