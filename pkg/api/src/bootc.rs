//! bootc-operator's kinds, with only the fields that machinist reads.

use std::borrow::Cow;

use k8s_openapi::ClusterResourceScope;
use kube::Resource;
use kube::core::ObjectMeta;
use serde::Deserialize;

use crate::{keys, meta};

/// bootc-operator's group of nodes that run one image.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct BootcNodePool {
    /// The standard object metadata.
    pub metadata: ObjectMeta,
    spec: BootcSpec,
    status: BootcStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct BootcSpec {
    image: BootcImage,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct BootcImage {
    r#ref: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BootcStatus {
    deployed_digest: String,
    target_digest: String,
}

impl BootcNodePool {
    /// The image that its nodes should run.
    pub fn image(&self) -> &str {
        &self.spec.image.r#ref
    }

    /// The images that machinist has given it, the latest first. Those that a pin went back from
    /// are left out.
    pub fn handed_over(&self) -> Vec<&str> {
        meta::annotation(self, keys::HANDED_OVER).unwrap_or_default().split_whitespace().collect()
    }

    /// The digest that all of its nodes run, or else an empty string.
    pub fn deployed_digest(&self) -> &str {
        &self.status.deployed_digest
    }

    /// The images or digests that its nodes run or are moving to. Some may be empty.
    pub fn images_in_use(&self) -> [&str; 3] {
        [self.image(), &self.status.deployed_digest, &self.status.target_digest]
    }
}

impl Resource for BootcNodePool {
    type DynamicType = ();
    type Scope = ClusterResourceScope;

    fn kind(_: &()) -> Cow<'_, str> {
        "BootcNodePool".into()
    }

    fn group(_: &()) -> Cow<'_, str> {
        "node.bootc.dev".into()
    }

    fn version(_: &()) -> Cow<'_, str> {
        "v1alpha1".into()
    }

    fn plural(_: &()) -> Cow<'_, str> {
        "bootcnodepools".into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
