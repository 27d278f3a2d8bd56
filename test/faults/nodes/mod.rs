//! Nodes for the rollout's workloads: real agents on stand-in hosts, and a kubelet's part.

mod kubelet;
mod machine;
mod steps;

pub(crate) use self::kubelet::run_kubelets;
pub(crate) use self::machine::Machine;
pub(crate) use self::steps::{NAMES, NodeStep, SECRET_VALUES};

/// The nodes' pool, whose `maxUnavailable` is 1.
pub(crate) const WORKER: &str = "worker";
pub(crate) const OS_NODE: &str = "MachineOSNode";
