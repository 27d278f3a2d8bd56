//! Which nodes run an image, in any pool.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use kube::api::{ApiResource, DynamicObject, ObjectMeta};
use machinist_api::bootc::BootcNodePool;
use machinist_api::keys::{NODE_CURRENT_IMAGE, ROLLOUT};
use machinist_api::machineconfiguration::MachineConfigPool;
use machinist_api::meta::json_annotation;
use machinist_api::node::{MachineOSNode, Target};
use machinist_api::os_build::digest_of;
use machinist_api::rollout::RolloutRecord;
use serde::Serialize;

use crate::cluster::{Cluster, Query};
use crate::pool_images::{bootc_objects, bootc_pools};
use crate::terminal;

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ImageUsers {
    /// Those that have booted the image, or have applied it since.
    pub(super) nodes: BTreeSet<String>,
    /// The BootcNodePools whose nodes all run it.
    pub(super) deployed_by: Vec<String>,
    /// The other BootcNodePools that have been told to run it.
    pub(super) wanted_by: Vec<String>,
    /// The pools with a rollout whose last good image it is.
    pub(super) last_good_of: Vec<String>,
    /// The other such pools whose nodes are on their way to it.
    pub(super) target_of: Vec<String>,
    pub(super) failures: Vec<Failure>,
}

/// Why a pool's rollout has marked the image as bad.
#[derive(Debug, Serialize)]
pub(super) struct Failure {
    pub(super) pool: String,
    pub(super) node: String,
    pub(super) cause: String,
}

pub(super) struct Users {
    /// Each node's name, with the image or the digest that it has booted.
    booted: Vec<(String, String)>,
    pools: Vec<BootcNodePool>,
    /// By the name of the MachineConfigPool.
    rollouts: Vec<(String, RolloutRecord)>,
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
        let (mut reported, mut rollouts) = (BTreeSet::new(), Vec::new());
        let add = |node: DynamicObject| {
            let status = node.clone().try_parse::<MachineOSNode>().ok().and_then(|it| it.status);
            if let Some(image) = status.as_ref().and_then(|status| status.in_effect()) {
                booted.extend(
                    [&image.reference, &image.digest].map(|it| (node.name_any(), it.clone())),
                );
                reported.insert(node.name_any());
            }
        };
        or_warn(
            cluster
                .for_each_served(&Query::new(ApiResource::erase::<MachineOSNode>(&())), add)
                .await,
        );
        let add = |pool: DynamicObject| {
            rollouts
                .extend(json_annotation(&pool, ROLLOUT).map(|record| (pool.name_any(), record)));
        };
        or_warn(
            cluster
                .for_each_served(&Query::new(ApiResource::erase::<MachineConfigPool>(&())), add)
                .await,
        );
        let add = |node: ObjectMeta| {
            let image = node.annotations.and_then(|mut all| all.remove(NODE_CURRENT_IMAGE));
            // An agent's report is newer than the annotation that is copied from it.
            booted.extend(node.name.filter(|name| !reported.contains(name)).zip(image));
        };
        let nodes = Query::new(ApiResource::erase::<Node>(&()));
        or_warn(cluster.for_each_metadata(&nodes, add).await);
        Self { booted, rollouts, pools: or_warn(bootc_pools(cluster).await) }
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
        let names_it = |target: &Option<Target>| target.iter().any(|it| is_it(&it.reference));
        for (pool, record) in &self.rollouts {
            if let Some(bad) = record.bad.iter().find(|bad| is_it(&bad.image.reference)) {
                let (node, cause) = (bad.node.clone(), bad.cause.message.clone());
                users.failures.push(Failure { pool: pool.clone(), node, cause });
            } else if names_it(&record.last_good) {
                users.last_good_of.push(pool.clone());
            } else if names_it(&record.target) {
                users.target_of.push(pool.clone());
            }
        }
        users
    }
}
