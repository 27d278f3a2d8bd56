//! Which nodes run an image, in any pool.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use kube::api::{ApiResource, ObjectMeta};
use machinist_api::bootc::BootcNodePool;
use machinist_api::keys::NODE_CURRENT_IMAGE;
use machinist_api::os_build::digest_of;
use serde::Serialize;

use crate::cluster::{Cluster, Query};
use crate::pool_images::{bootc_objects, bootc_pools};
use crate::terminal;

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ImageUsers {
    /// Those that have booted the image.
    pub(super) nodes: BTreeSet<String>,
    /// The BootcNodePools whose nodes all run it.
    pub(super) deployed_by: Vec<String>,
    /// The other BootcNodePools that have been told to run it.
    pub(super) wanted_by: Vec<String>,
}

pub(super) struct Users {
    /// Each node's name, with the image or the digest that it has booted.
    booted: Vec<(String, String)>,
    pools: Vec<BootcNodePool>,
}

/// The rest of the history is still right without the right to read nodes.
fn or_warn<T: Default>(outcome: anyhow::Result<T>) -> T {
    outcome.unwrap_or_else(|error| {
        let cause = terminal::causes(&error);
        terminal::warn(format!("what runs the images is not fully known: {cause}"));
        T::default()
    })
}

impl Users {
    pub(super) async fn read(cluster: &Cluster) -> Self {
        let mut booted = Vec::new();
        for node in or_warn(bootc_objects(cluster, "BootcNode").await) {
            let digest = node.data["status"]["booted"]["imageDigest"].as_str();
            booted.extend(digest.map(|digest| (node.name_any(), digest.to_owned())));
        }
        let add = |node: ObjectMeta| {
            let image = node.annotations.and_then(|mut all| all.remove(NODE_CURRENT_IMAGE));
            booted.extend(node.name.zip(image));
        };
        let nodes = Query::new(ApiResource::erase::<Node>(&()));
        or_warn(cluster.for_each_metadata(&nodes, add).await);
        Self { booted, pools: or_warn(bootc_pools(cluster).await) }
    }

    /// `digests` are those of an image and of its architectures.
    pub(super) fn of(&self, digests: &[&str]) -> ImageUsers {
        let is_it = |image: &str| digests.contains(&digest_of(image));
        let nodes = self.booted.iter().filter(|(_, image)| is_it(image));
        let mut users = ImageUsers {
            nodes: nodes.map(|(name, _)| name.clone()).collect(),
            ..Default::default()
        };
        for pool in &self.pools {
            if is_it(pool.deployed_digest()) {
                users.deployed_by.push(pool.name_any());
            } else if is_it(pool.image()) {
                users.wanted_by.push(pool.name_any());
            }
        }
        users
    }
}
