//! The observers of openshift-controller-manager's config.

mod build;
mod controllers;
mod feature_gates;
mod images;
mod network;
mod tls;

use crate::openshift::framework::BuiltIn;

/// To add an observer, write its function and list it here.
pub(crate) const OBSERVERS: &[BuiltIn] = &[
    BuiltIn::new(&[images::INTERNAL_HOSTNAME], images::internal_hostname),
    BuiltIn::new(&[images::EXTERNAL_HOSTNAMES], images::external_hostnames).resource_only(),
    BuiltIn::new(&[images::BUILDER, images::DEPLOYER], images::builder_and_deployer),
    BuiltIn::new(build::PATHS, build::observe),
    BuiltIn::new(&[network::CIDR], network::observe).resource_only(),
    BuiltIn::new(&[controllers::PATH], controllers::observe).resource_only(),
    BuiltIn::new(&[feature_gates::PATH], feature_gates::observe)
        .resource_only()
        .announced_as("ObserveFeatureFlagsUpdated"),
    BuiltIn::new(&[tls::MIN_VERSION, tls::CIPHER_SUITES], tls::observe)
        .resource_only()
        .announced_as("ObserveTLSSecurityProfile"),
];

#[cfg(test)]
mod tests;
