//! The custom resources, from which the CRDs are generated.

pub mod autoscaling;
pub mod config;
pub mod machineconfiguration;
pub mod os_build;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;

/// Every CRD that machinist supplies.
pub fn crds() -> Vec<CustomResourceDefinition> {
    [machineconfiguration::crds(), os_build::crds(), autoscaling::crds(), config::crds()].concat()
}
