//! The custom resources, from which the CRDs are generated, and the rules for reading and writing
//! them that several crates share.

#![warn(missing_docs)]

pub mod autoscaling;
pub mod bootc;
pub mod conditions;
pub mod config;
pub mod keys;
pub mod machineconfiguration;
pub mod meta;
pub mod node;
pub mod observer;
pub mod originals;
pub mod os_build;
pub mod period;
pub mod policy;
pub mod rollout;
mod schema;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;

/// The kinds whose status has `observedGeneration` and the conditions of a [`conditions::Verdict`].
const KINDS_WITH_VERDICT: [&str; 7] = [
    "ClusterResourceOverride",
    "ConfigObserver",
    "MachineConfig",
    "MachineConfigPool",
    "MachineOSConfig",
    "MachineOSPolicy",
    "ResourceOverride",
];

/// Every CRD that machinist supplies.
pub fn crds() -> Vec<CustomResourceDefinition> {
    let mut crds = [
        machineconfiguration::crds(),
        os_build::crds(),
        observer::crds(),
        policy::crds(),
        node::crds(),
        autoscaling::crds(),
        config::crds(),
    ]
    .concat();
    let has_verdict =
        |crd: &&mut CustomResourceDefinition| KINDS_WITH_VERDICT.contains(&&*crd.spec.names.kind);
    crds.iter_mut().filter(has_verdict).for_each(schema::start_unobserved);
    crds
}
