//! A cluster and a registry, with what both machinist and the Go originals expect to find.

use std::ops::Deref;
use std::time::Duration;

use futures::{StreamExt, stream};
use machinist_harness::{
    Api, Cluster, Crds, Image, Launcher, Machinist, Registry, eventually_eq, free_port,
};
use serde_json::Value;

use crate::probes::Watch;
use crate::{Bench, objects};

/// The only namespace in which the Go builder works.
pub(crate) const NAMESPACE: &str = "openshift-machine-config-operator";
pub(crate) const CONCURRENT_WRITES: usize = 8;

pub(crate) struct Stage {
    api: Api,
    pub(crate) registry: Registry,
    pub(crate) cluster: Cluster,
}

impl Stage {
    /// An empty cluster, whose pools get a base image of a few files.
    pub(crate) async fn new() -> Self {
        Self::on(Cluster::lease().await).await
    }

    /// As [`Self::new`], on servers that are not used again.
    pub(crate) async fn dedicated() -> Self {
        Self::on(Cluster::dedicated(Crds::Ours).await).await
    }

    /// A second stage, for use while this one is in use.
    pub(crate) async fn another(&self) -> Self {
        Self::on(self.cluster.another(Crds::Ours).await).await
    }

    async fn on(cluster: Cluster) -> Self {
        let (api, registry) = (cluster.create_namespace(NAMESPACE).await, Registry::start().await);
        api.create(objects::registry_secret()).await;
        let stage = Self { api, registry, cluster };
        stage.set_base(&stage.registry.push("base/small:1", &Image::minimal_os()).await).await;
        stage
    }

    pub(crate) async fn set_base(&self, image: &str) {
        self.apply(objects::controller_config(image)).await;
    }

    /// A manager that deploys its webhook as pods, which never run here.
    pub(crate) fn manager(&self, bench: &Bench, controllers: &str) -> Launcher {
        Machinist::launcher(&bench.binary, &self.cluster).args(&[
            &format!("--controllers={controllers}"),
            &format!("--namespace={NAMESPACE}"),
            &format!("--insecure-registry={}", self.registry.host()),
            "--operand-image=registry.invalid/machinist:1",
        ])
    }

    /// Every controller, and the webhook in the same process.
    pub(crate) fn whole_manager(&self, bench: &Bench) -> Launcher {
        self.manager(bench, "*")
            .args(&[&format!("--webhook-url=https://127.0.0.1:{}", free_port())])
    }

    pub(crate) async fn create_all(&self, objects: impl IntoIterator<Item = Value>) {
        let create = async |object| drop(self.create(object).await);
        stream::iter(objects).for_each_concurrent(CONCURRENT_WRITES, create).await;
    }

    /// A pool that selects `count` small MachineConfigs.
    pub(crate) async fn create_pool(&self, pool: &str, count: usize) {
        self.create_all((0..count).map(|index| objects::machine_config(pool, index, 64))).await;
        self.create(objects::pool(pool)).await;
    }

    /// Work for every controller: two pools of ten MachineConfigs, each with an image, three
    /// Nodes, an override policy and an observed component.
    pub(crate) async fn create_small_cluster(&self) {
        for pool in ["master", "worker"] {
            self.create_pool(pool, 10).await;
            self.create(objects::os_config(pool, self.registry.host())).await;
        }
        self.create_all((0..3).map(|index| objects::node("worker", index))).await;
        self.apply_yaml(&objects::example("resource-override.yaml")).await;
        self.apply_yaml(&objects::example("config-observer.yaml")).await;
    }

    /// Waits until the API server applies the example's override to new pods.
    pub(crate) async fn wait_overriding(&self) {
        eventually_eq("a new pod's memory request", "256Mi", async || {
            let pod = self.in_namespace(objects::OPTED_IN).dry_run(objects::pod()).await;
            pod.unwrap_or_default()["spec"]["containers"][0]["resources"]["requests"]["memory"]
                .clone()
        })
        .await;
    }

    /// Waits until each of `count` MachineOSConfigs has an image.
    pub(crate) async fn wait_images(&self, count: usize) {
        let built = |configs: &[Value]| configs.iter().filter_map(objects::image_of).count();
        self.wait_list("MachineOSConfig", |configs| built(configs) == count).await;
    }

    /// Changes a pool's kernel argument, and times that until its new image is in the status.
    pub(crate) async fn time_image_edit(&self, pool: &str, round: usize) -> Duration {
        let old = self.get("MachineOSConfig", pool).await;
        let (took, new) = (self.watch("MachineOSConfig").await)
            .time(self.edit_kernel_argument(pool, round), |new| {
                new["metadata"]["name"] == pool && objects::image_of(new) != objects::image_of(&old)
            })
            .await;
        assert!(self.registry.has(objects::image_of(&new).expect("an image")).await);
        took
    }

    pub(crate) async fn edit_kernel_argument(&self, pool: &str, round: usize) {
        let patch = serde_json::json!({"spec": {"kernelArguments": [format!("round={round}")]}});
        self.patch("MachineConfig", &objects::machine_config_name(pool, 0), patch).await;
    }

    pub(crate) async fn watch(&self, kind: &str) -> Watch {
        Watch::open(&self.cluster, &self.collection_path(kind).await).await
    }
}

impl Deref for Stage {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}
