//! The custom resources, from which the CRDs are generated, and the rules for reading and writing
//! them that several crates share.

pub mod autoscaling;
pub mod bootc;
pub mod conditions;
pub mod config;
pub mod keys;
pub mod machineconfiguration;
pub mod meta;
pub mod originals;
pub mod os_build;
pub mod policy;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;

/// Every CRD that machinist supplies.
pub fn crds() -> Vec<CustomResourceDefinition> {
    [
        machineconfiguration::crds(),
        os_build::crds(),
        policy::crds(),
        autoscaling::crds(),
        config::crds(),
    ]
    .concat()
}
