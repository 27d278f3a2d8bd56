//! The objects that observers read, at one moment.

use std::sync::Arc;

use machinist_api::config::{
    ApiServer, Build, ClusterOperator, ClusterVersion, FeatureGate, Image, Network,
};

use crate::engine::ConfigMap;

pub(crate) const IMAGES_NAMESPACE: &str = "openshift-controller-manager-operator";
pub(crate) const IMAGES_NAME: &str = "openshift-controller-manager-images";
pub(crate) const CLUSTER_VERSION_NAME: &str = "version";
pub(crate) const REGISTRY_OPERATOR_NAME: &str = "image-registry";

#[derive(Debug, Default)]
pub(crate) struct Sources {
    pub(crate) image: Source<Image>,
    pub(crate) build: Source<Build>,
    pub(crate) images: Source<ConfigMap>,
    pub(crate) network: Source<Network>,
    pub(crate) api_server: Source<ApiServer>,
    pub(crate) feature_gate: Source<FeatureGate>,
    pub(crate) cluster_version: Source<ClusterVersion>,
    pub(crate) registry_operator: Source<ClusterOperator>,
    /// The release whose feature gates count, if not the ClusterVersion's.
    pub(crate) release: Option<String>,
}

/// One named object.
#[derive(Debug, Default)]
pub(crate) enum Source<K> {
    /// It does not exist, or its kind is not served.
    #[default]
    Absent,
    Present(Arc<K>),
    /// It exists and does not decode. The text names the object and says why.
    Broken(String),
}

impl<K> Source<K> {
    pub(crate) fn get(&self) -> Result<Option<&K>, String> {
        match self {
            Self::Absent => Ok(None),
            Self::Present(object) => Ok(Some(object)),
            Self::Broken(error) => Err(error.clone()),
        }
    }
}
