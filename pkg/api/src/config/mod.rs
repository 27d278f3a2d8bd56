//! The `config.openshift.io` kinds that the config observer reads, and the
//! `operator.openshift.io` kind that it writes.
//!
//! Each type holds only the fields that are used. The CRDs keep the others.

mod api_server;
mod build;
mod cluster;
mod env;
mod image;
mod network;
mod operator;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;

pub use api_server::*;
pub use build::*;
pub use cluster::*;
pub use env::*;
pub use image::*;
pub use network::*;
pub use operator::*;

/// The name of the only Image, Build, Network, APIServer, FeatureGate or OpenShiftControllerManager
/// that is read.
pub const SINGLETON_NAME: &str = "cluster";

pub(crate) fn crds() -> Vec<CustomResourceDefinition> {
    vec![Image::crd(), Build::crd(), network::crd()]
}

/// Implements `Resource` for a struct with a `metadata` field, as a cluster-scoped `v1` kind whose
/// CRD another project supplies.
macro_rules! foreign_kind {
    ($type:ty, $group:literal, $kind:literal, $plural:literal) => {
        impl kube::Resource for $type {
            type DynamicType = ();
            type Scope = kube::core::ClusterResourceScope;

            fn kind(_: &()) -> std::borrow::Cow<'_, str> {
                $kind.into()
            }
            fn group(_: &()) -> std::borrow::Cow<'_, str> {
                $group.into()
            }
            fn version(_: &()) -> std::borrow::Cow<'_, str> {
                "v1".into()
            }
            fn plural(_: &()) -> std::borrow::Cow<'_, str> {
                $plural.into()
            }
            fn meta(&self) -> &kube::core::ObjectMeta {
                &self.metadata
            }
            fn meta_mut(&mut self) -> &mut kube::core::ObjectMeta {
                &mut self.metadata
            }
        }
    };
}
use foreign_kind;
