//! The arithmetic for one container, or for the pod-level resources. Inputs round up, and
//! divisions round down.

use machinist_api::autoscaling::OverridePolicy;
use machinist_quantity::{Format, Quantity};

use crate::bounds::Range;
use crate::size::{PerResource, Size, Sizes};

const MI: i128 = 1 << 20;
const GI: i128 = 1 << 30;
const LEAST_CPU: Quantity = Quantity::from_millis(1, Format::Decimal);
const LEAST_MEMORY: Quantity = Quantity::from_units(MI, Format::Binary);

/// Where a new CPU request comes from.
#[derive(Clone, Copy)]
pub(crate) enum CpuBasis {
    /// The CPU limit.
    Limit,
    /// This request, which no pass has scaled yet.
    Request(Quantity),
    /// The present request was scaled before, and stays.
    Scaled,
}

impl CpuBasis {
    /// A request of 0 cannot be scaled, so it counts as none.
    pub(crate) fn of_request(request: Option<Quantity>) -> Self {
        request.filter(|request| *request > Quantity::ZERO).map_or(Self::Limit, Self::Request)
    }
}

/// A policy, and the bounds on its results.
pub(crate) struct SizingRules<'a> {
    pub(crate) policy: &'a OverridePolicy,
    pub(crate) ranges: &'a PerResource<Range>,
    /// A pod-level CPU limit must cover the containers.
    pub(crate) least_cpu_limit: Option<Quantity>,
    /// A container's CPU limit must not exceed the pod's.
    pub(crate) most_cpu_limit: Option<Quantity>,
}

impl SizingRules<'_> {
    pub(crate) fn memory(&self, memory: Size) -> Size {
        let inputs = with(memory.enforced_limit(), self.policy.memory_request_to_limit_percent);
        let request = inputs.map(|(limit, percent)| {
            let step = if limit.format() == Format::Binary { MI } else { 1_000_000 };
            let bytes = limit.units() * percent / 100 / step * step;
            clamp(Quantity::from_units(bytes, limit.format()), LEAST_MEMORY, &self.ranges.memory)
        });
        replaced(memory, request, None)
    }

    pub(crate) fn cpu(&self, sizes: Sizes, basis: CpuBasis) -> Size {
        let limit = self.cpu_limit(sizes.memory);
        let inputs = match basis {
            CpuBasis::Limit => {
                with(limit.or(sizes.cpu.enforced_limit()), self.policy.cpu_request_to_limit_percent)
            }
            CpuBasis::Request(request) => {
                with(Some(request), self.policy.cpu_request_to_request_percent)
            }
            CpuBasis::Scaled => None,
        };
        let request = inputs.map(|(whole, percent)| {
            let share = Quantity::from_millis(whole.millis() * percent / 100, whole.format());
            clamp(share, LEAST_CPU, &self.ranges.cpu)
        });
        replaced(sizes.cpu, request, limit)
    }

    /// The CPU limit that follows from the memory limit, if the policy sets one.
    pub(crate) fn cpu_limit(&self, memory: Size) -> Option<Quantity> {
        let (memory, percent) =
            with(memory.enforced_limit(), self.policy.limit_cpu_to_memory_percent)?;
        let millis = memory.units().saturating_mul(percent * 10) / GI;
        // A LimitRange's minimum may be 0, but a limit of 0 would mean none.
        let limit = Quantity::from_millis(millis.max(1), Format::Decimal);
        let limit = clamp(limit, LEAST_CPU, &self.ranges.cpu);
        let limit = at_most(at_least(limit, self.least_cpu_limit), self.most_cpu_limit);
        (limit > Quantity::ZERO).then_some(limit)
    }
}

/// The inputs of a step, unless one is absent or the percentage is off.
fn with(input: Option<Quantity>, percent: Option<i64>) -> Option<(Quantity, i128)> {
    input.zip(percent.filter(|percent| *percent > 0).map(i128::from))
}

/// Puts in the new values, if any, and then lowers the request to the limit.
fn replaced(size: Size, request: Option<Quantity>, limit: Option<Quantity>) -> Size {
    if request.is_none() && limit.is_none() {
        return size;
    }
    let limit = limit.or(size.limit);
    Size { request: request.or(size.request).map(|request| at_most(request, limit)), limit }
}

fn clamp(value: Quantity, default_min: Quantity, range: &Range) -> Quantity {
    at_most(at_least(value, range.min.or(Some(default_min))), range.max)
}

/// On a tie, `value` keeps its format.
pub(crate) fn at_least(value: Quantity, floor: Option<Quantity>) -> Quantity {
    floor.map_or(value, |floor| floor.max(value))
}

/// On a tie, `value` keeps its format.
fn at_most(value: Quantity, ceiling: Option<Quantity>) -> Quantity {
    ceiling.map_or(value, |ceiling| value.min(ceiling))
}
