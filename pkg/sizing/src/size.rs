//! Requests and limits of CPU and memory.

use machinist_quantity::Quantity;
use serde::{Deserialize, Serialize};

/// The two resources that are overridden.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    /// In cores.
    Cpu,
    /// In bytes.
    Memory,
}

impl Resource {
    /// Both resources.
    pub const ALL: [Self; 2] = [Self::Cpu, Self::Memory];

    /// The resource's key in `requests` and `limits`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Memory => "memory",
        }
    }
}

/// A value for each [`Resource`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(default, bound(deserialize = "T: Default + Deserialize<'de>"))]
pub struct PerResource<T> {
    /// The value for CPU.
    pub cpu: T,
    /// The value for memory.
    pub memory: T,
}

impl<T> PerResource<T> {
    /// Calls `value` for each resource.
    pub fn from_fn(mut value: impl FnMut(Resource) -> T) -> Self {
        Self { cpu: value(Resource::Cpu), memory: value(Resource::Memory) }
    }
}

impl<T: Copy> PerResource<T> {
    /// The value for one resource.
    pub fn get(&self, resource: Resource) -> T {
        match resource {
            Resource::Cpu => self.cpu,
            Resource::Memory => self.memory,
        }
    }
}

/// The request and limit of one resource.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size {
    /// What the scheduler reserves.
    pub request: Option<Quantity>,
    /// The most that may be used.
    pub limit: Option<Quantity>,
}

/// The requests and limits of a container or a pod.
pub type Sizes = PerResource<Size>;

impl Size {
    /// A container's size as the API server stores it: a missing request equals the limit.
    pub fn defaulted(self) -> Self {
        Self { request: self.request.or(self.limit), ..self }
    }

    /// The limit that the kubelet enforces. A limit of 0 means none.
    pub(crate) fn enforced_limit(self) -> Option<Quantity> {
        self.limit.filter(|limit| *limit > Quantity::ZERO)
    }
}
