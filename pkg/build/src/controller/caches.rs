//! What the build controller watches, and what wakes it.

use std::sync::Arc;

use k8s_openapi::api::core::v1;
use kube::ResourceExt;
use kube::core::{ObjectMeta, PartialObjectMeta};
use machinist_api::machineconfiguration::{ControllerConfig, MachineConfig, MachineConfigPool};
use machinist_api::os_build::{MachineOSBuild, MachineOSConfig};
use machinist_runtime::{
    ControllerBuilder, ControllerContext, Filter, Index, Informer, Key, Object, SelectorIndex,
};

use crate::access::DEFAULT_PULL_SECRET;
use crate::names::{self, annotation};
use crate::objects::{Job, Pod, Secret};
use crate::retention::{Usage, digest, retired_images};
use machinist_api::bootc::BootcNodePool;

pub(super) type Node = PartialObjectMeta<v1::Node>;
pub(super) type ConfigMap = PartialObjectMeta<v1::ConfigMap>;

/// A key that queues every config.
pub(super) const EVERY_CONFIG: Key = Key { namespace: String::new(), name: String::new() };

pub(super) struct Caches {
    pub(super) configs: Informer<MachineOSConfig>,
    pub(super) configs_by_pool: Index<MachineOSConfig>,
    pub(super) builds: Informer<MachineOSBuild>,
    pub(super) builds_by_config: Index<MachineOSBuild>,
    pub(super) pools: Informer<MachineConfigPool>,
    pub(super) renders: Informer<MachineConfig>,
    pub(super) cluster: Informer<ControllerConfig>,
    pub(super) nodes: Informer<Node>,
    pub(super) bootc_pools: Informer<BootcNodePool>,
    pub(super) secrets: Informer<Secret>,
    pub(super) config_maps: Informer<ConfigMap>,
    pub(super) jobs: Informer<Job>,
    pods: Informer<Pod>,
    pub(super) pods_by_owner: Index<Pod>,
}

pub(super) fn node_images(node: &Node) -> impl Iterator<Item = &str> {
    let keys = [names::NODE_CURRENT_IMAGE, names::NODE_DESIRED_IMAGE];
    keys.into_iter().filter_map(|key| annotation(node, key))
}

fn keys(configs: &Index<MachineOSConfig>, value: &str) -> Vec<Key> {
    configs.get(value).iter().map(|config| Key::of(&**config)).collect()
}

fn configs_of(by_pool: &Index<MachineOSConfig>, pools: &[Arc<MachineConfigPool>]) -> Vec<Key> {
    pools.iter().flat_map(|pool| keys(by_pool, &pool.name_any())).collect()
}

fn config_of(build: &MachineOSBuild) -> Key {
    Key::cluster(&build.spec.machine_os_config.name)
}

/// The config that a Job, a pod or an input was made for.
fn made_for(metadata: &ObjectMeta) -> Vec<Key> {
    let config = metadata.annotations.as_ref().and_then(|all| all.get(names::CONFIG));
    config.map(Key::cluster).into_iter().collect()
}

fn ephemeral<K: Object>() -> Filter<K> {
    Filter::all().to_keys_by_metadata(made_for)
}

fn name(metadata: &ObjectMeta) -> &str {
    metadata.name.as_deref().unwrap_or_default()
}

impl Caches {
    pub(super) fn new(context: &ControllerContext) -> Self {
        let factories = context.factories();
        let ephemeral = (names::EPHEMERAL_LABELS.iter())
            .fold(factories.kube_namespaced.clone(), |factory, label| factory.having_label(label));
        let configs = factories.custom.informer::<MachineOSConfig>();
        let builds = factories.custom.informer::<MachineOSBuild>();
        let pods = ephemeral.informer::<Pod>();
        Self {
            configs_by_pool: configs.index(|c| vec![c.spec.machine_config_pool.name.clone()]),
            configs,
            builds_by_config: builds.index(|b| vec![b.spec.machine_os_config.name.clone()]),
            builds,
            pools: factories.custom.informer(),
            renders: factories.custom.informer(),
            cluster: factories.custom.informer(),
            nodes: factories.kube.informer(),
            bootc_pools: factories.custom.informer(),
            secrets: factories.kube_namespaced.informer(),
            config_maps: ephemeral.informer(),
            jobs: ephemeral.informer(),
            pods_by_owner: pods.index(|pod| {
                pod.owner_references().iter().map(|owner| owner.uid.clone()).collect()
            }),
            pods,
        }
    }

    pub(super) fn wake(&self, builder: ControllerBuilder) -> ControllerBuilder {
        let builds = Filter::all().to_keys(|build| vec![config_of(build)]);

        let by_pool = self.configs_by_pool.clone();
        // The pool's own key too, for a condition that has outlived its config.
        let pools = Filter::all().to_keys_by_metadata(move |pool| {
            [keys(&by_pool, name(pool)), vec![pool.into()]].concat()
        });

        let by_pool = self.configs_by_pool.clone();
        let pools_by_render = self.pools.index(|pool| vec![pool.spec.configuration.name.clone()]);
        let renders = Filter::all().to_keys_by_metadata(move |render| {
            configs_of(&by_pool, &pools_by_render.get(name(render)))
        });

        let by_secret = self.configs.index(|config| {
            let pull = config.spec.base_image_pull_secret.as_ref();
            let pull = pull.map_or(DEFAULT_PULL_SECRET, |secret| &secret.name);
            vec![pull.to_owned(), config.spec.rendered_image_push_secret.name.clone()]
        });
        let secrets = Filter::all().to_keys_by_metadata(move |secret| {
            [keys(&by_secret, name(secret)), made_for(secret)].concat()
        });

        // A pool's architecture can depend on its nodes.
        let by_pool = self.configs_by_pool.clone();
        let by_node = SelectorIndex::new(&self.pools, |pool| pool.spec.node_selector.as_ref());
        let node_labels = Filter::all()
            .on_update(|old: &Node, new| old.labels() != new.labels())
            .to_keys_by_metadata(move |node| configs_of(&by_pool, &by_node.candidates(node)));

        let keepers = self.keepers();
        let nodes_keepers = keepers.clone();
        let images_on_nodes = Filter::all()
            .on_update(|old, new| !node_images(old).eq(node_images(new)))
            .to_keys(move |node| node_images(node).flat_map(&nodes_keepers).collect());
        let bootc_pools = Filter::all()
            .on_update(|old: &BootcNodePool, new| old.images_in_use() != new.images_in_use())
            .to_keys(move |pool| pool.images_in_use().into_iter().flat_map(&keepers).collect());
        let cluster = Filter::by_names(&[ControllerConfig::NAME]);

        builder
            .informer(&self.configs, Filter::all())
            .informer(&self.builds, builds)
            .informer(&self.pools, pools)
            .informer(&self.renders, renders)
            .informer(&self.secrets, secrets)
            .informer(&self.jobs, ephemeral())
            .informer(&self.pods, ephemeral())
            .informer(&self.config_maps, ephemeral())
            .informer(&self.nodes, node_labels)
            .informer_skip_sync(&self.nodes, images_on_nodes)
            .optional_informer(&self.cluster, cluster.to_key(EVERY_CONFIG))
            .optional_informer(&self.bootc_pools, bootc_pools)
    }

    /// Finds the configs that may be keeping an image only because it is in use.
    fn keepers(&self) -> impl Fn(&str) -> Vec<Key> + Clone + use<> {
        let builds =
            self.builds.index(|build| Vec::from_iter(build.image().map(|i| digest(i).to_owned())));
        let configs = self.configs.index(|config| {
            retired_images(config).iter().map(|image| digest(image).to_owned()).collect()
        });
        move |image| {
            let builds = builds.get(digest(image));
            builds
                .iter()
                .map(|build| config_of(build))
                .chain(keys(&configs, digest(image)))
                .collect()
        }
    }

    /// Who names which images, as far as the caches know.
    pub(super) fn usage(&self) -> Usage {
        let mut usage = Usage::default();
        self.builds.list().iter().for_each(|build| usage.add_build(build));
        self.configs.list().iter().for_each(|config| usage.add_config(config));
        let (nodes, bootc_pools) = (self.nodes.list(), self.bootc_pools.list());
        usage.add_node_images(nodes.iter().flat_map(|node| node_images(node)));
        usage.add_node_images(bootc_pools.iter().flat_map(|pool| pool.images_in_use()));
        usage
    }
}
