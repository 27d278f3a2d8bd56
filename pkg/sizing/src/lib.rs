//! What a resource override policy does to a pod's requests and limits.
//!
//! The webhook and `machinist preview` both decide through this crate, which does no I/O.
//!
//! ```
//! use machinist_sizing::{Bounds, Operation, SizingPlan, Pod};
//!
//! let pod = r#"{"spec": {"containers": [{"resources": {"limits": {"memory": "1Gi"}}}]}}"#;
//! let pod: Pod = serde_json::from_str(pod)?;
//! let policy = serde_json::from_str(r#"{"memoryRequestToLimitPercent": 50}"#)?;
//! let plan = SizingPlan::new(&pod, Operation::Create, &policy, &Bounds::default());
//! assert_eq!(plan.after().sizes.memory.request, "512Mi".parse().ok());
//! # Ok::<(), serde_json::Error>(())
//! ```

#![warn(missing_docs)]

mod bounds;
mod change;
mod defaults;
mod namespace;
mod patch;
mod plan;
mod pod;
mod policy;
mod rules;
mod size;
#[cfg(test)]
mod tests;
mod validity;

pub use self::bounds::{Bounds, LimitRangeSpec};
pub use self::change::{PodSummary, QosClass, Role, SizeChange};
pub use self::namespace::{
    EXEMPT_NAMESPACES, EXEMPT_RUN_LEVELS, OPT_IN_LABEL, RUN_LEVEL_LABEL, exemption,
};
pub use self::plan::{Operation, SizingPlan};
pub use self::pod::{Pod, Text};
pub use self::policy::{choose_policy, is_dns_label, validate_cluster, validate_namespaced};
pub use self::size::{PerResource, Resource, Size, Sizes};
