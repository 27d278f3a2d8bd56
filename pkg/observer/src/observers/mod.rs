//! The observers of openshift-controller-manager's config.

mod build;
mod controllers;
mod feature_gates;
mod images;
mod network;
mod tls;

use crate::framework::Observer;

/// To add an observer, write its function and list it here.
pub(crate) const OBSERVERS: &[Observer] = &[
    Observer::new(&[images::INTERNAL_HOSTNAME], images::internal_hostname),
    Observer::new(&[images::EXTERNAL_HOSTNAMES], images::external_hostnames).resource_only(),
    Observer::new(&[images::BUILDER, images::DEPLOYER], images::builder_and_deployer),
    Observer::new(build::PATHS, build::observe),
    Observer::new(&[network::CIDR], network::observe).resource_only(),
    Observer::new(&[controllers::PATH], controllers::observe).resource_only(),
    Observer::new(&[feature_gates::PATH], feature_gates::observe)
        .resource_only()
        .announced_as("ObserveFeatureFlagsUpdated"),
    Observer::new(&[tls::MIN_VERSION, tls::CIPHER_SUITES], tls::observe)
        .resource_only()
        .announced_as("ObserveTLSSecurityProfile"),
];

#[cfg(test)]
mod tests;
