//! What a cluster says of one pool's images. `history` and `pin` start from this.

use anyhow::Context;
use kube::ResourceExt;
use kube::api::{ApiResource, DynamicObject};
use machinist_api::bootc::BootcNodePool;
use machinist_api::keys::{FOLLOWS, HANDED_OVER};
use machinist_api::machineconfiguration::MachineConfigPool;
use machinist_api::meta::annotation;
use machinist_api::os_build::{ImageHistory, ImageLog, MachineOSConfig};
use machinist_api::policy::MachineOSPolicy;
use machinist_osconfig::build_names;
use machinist_runtime::from_json;
use serde_json::json;

use crate::cluster::{Cluster, Query};

pub(crate) struct PoolImages {
    pub(crate) config: MachineOSConfig,
    /// As it is stored, with any fields that this version does not know.
    pub(crate) policy: Option<DynamicObject>,
}

impl PoolImages {
    pub(crate) async fn read(cluster: &Cluster, pool: &str) -> anyhow::Result<Self> {
        let configs = Query::new(ApiResource::erase::<MachineOSConfig>(&()));
        let mut configs = cluster.list(&configs).await?.objects;
        configs.retain(|config| config.data["spec"]["machineConfigPool"]["name"] == pool);
        // Old clusters may have several. The manager prefers the one with the pool's name too.
        let config = configs.into_iter().min_by_key(|config| config.name_any() != pool);
        let config = config
            .with_context(|| format!("the cluster has no MachineOSConfig for the pool {pool}"))?;
        let policy = Query::new(ApiResource::erase::<MachineOSPolicy>(&())).named(pool);
        Ok(Self {
            config: config.try_parse().context("cannot decode the MachineOSConfig")?,
            policy: cluster.list(&policy).await?.objects.pop(),
        })
    }

    pub(crate) fn pin(&self) -> Option<&str> {
        self.policy.as_ref()?.data["spec"]["pin"].as_str()
    }

    /// The images that have been current, by digest, each once and the latest first.
    pub(crate) fn built(&self) -> Vec<String> {
        let log = ImageLog::of(&self.config).unwrap_or_default();
        let repository = build_names::repository(&self.config.spec.rendered_image_push_spec);
        let mut images = Vec::from_iter(self.config.image().map(str::to_owned));
        for entry in ImageHistory::of(&self.config).entries {
            // Only the log knows of a repository that the pool has left.
            let suffix = format!("@{}", entry.digest);
            let logged = log.entries.iter().find(|it| it.image.ends_with(&suffix));
            if !images.iter().any(|image| image.ends_with(&suffix)) {
                images.push(logged.map_or(format!("{repository}{suffix}"), |it| it.image.clone()));
            }
        }
        images
    }

    /// The pool, if machinist updates its nodes itself.
    pub(crate) async fn with_rollout(
        &self,
        cluster: &Cluster,
    ) -> anyhow::Result<Option<MachineConfigPool>> {
        if !self.policy.as_ref().is_some_and(|policy| policy.data["spec"]["rollout"].is_object()) {
            return Ok(None);
        }
        let query = Query::new(ApiResource::erase::<MachineConfigPool>(&()));
        let pool = cluster
            .list(&query.named(&self.config.spec.machine_config_pool.name))
            .await?
            .objects
            .pop();
        pool.map(DynamicObject::try_parse).transpose().context("cannot decode the pool")
    }

    /// The images that the pool's nodes have been given, the latest first. Empty if it has no
    /// rollout, and no BootcNodePool follows it.
    pub(crate) async fn handed_over(
        &self,
        cluster: &Cluster,
        with_rollout: Option<&MachineConfigPool>,
    ) -> anyhow::Result<Vec<String>> {
        if let Some(images) = with_rollout.and_then(|pool| annotation(pool, HANDED_OVER)) {
            return Ok(images.split_whitespace().map(str::to_owned).collect());
        }
        let (name, pools) = (self.config.name_any(), bootc_pools(cluster).await?);
        let followers = pools.iter().filter(|it| annotation(*it, FOLLOWS) == Some(&name));
        let longest = followers.map(BootcNodePool::handed_over).max_by_key(Vec::len);
        Ok(longest.into_iter().flatten().map(str::to_owned).collect())
    }
}

/// The objects of one of bootc-operator's kinds, in whichever version is served.
pub(crate) async fn bootc_objects(
    cluster: &Cluster,
    kind: &str,
) -> anyhow::Result<Vec<DynamicObject>> {
    match cluster.served("node.bootc.dev").await?.into_iter().find(|it| it.kind == kind) {
        Some(resource) => Ok(cluster.list(&Query::new(resource)).await?.objects),
        None => Ok(Vec::new()),
    }
}

pub(crate) async fn bootc_pools(cluster: &Cluster) -> anyhow::Result<Vec<BootcNodePool>> {
    let decode = |object: &DynamicObject| {
        from_json(&json!(object).to_string())
            .with_context(|| format!("cannot decode BootcNodePool {}", object.name_any()))
    };
    bootc_objects(cluster, "BootcNodePool").await?.iter().map(decode).collect()
}
