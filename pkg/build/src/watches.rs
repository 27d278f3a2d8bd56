//! What the build controller watches, and what wakes it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use k8s_openapi::api::core::v1;
use kube::ResourceExt;
use kube::core::{ObjectMeta, PartialObjectMeta, Selector, SelectorExt};
use machinist_api::bootc::BootcNodePool;
use machinist_api::conditions::Verdict;
use machinist_api::keys;
use machinist_api::machineconfiguration::{ControllerConfig, MachineConfig, MachineConfigPool};
use machinist_api::meta::annotation;
use machinist_api::os_build::{DEFAULT_PULL_SECRET, MachineOSBuild, MachineOSConfig, digest_of};
use machinist_api::policy::MachineOSPolicy;
use machinist_api::rollout::RolloutRecord;
use machinist_osconfig::build_names;
use machinist_runtime::{
    ControllerBuilder, ControllerContext, Event, Filter, Index, Informer, Key, Object,
    SelectorIndex, Subscription,
};

use crate::job::{self, InputKind};
use crate::objects::{Job, Pod, Secret};
use crate::registry::Login;
use crate::snapshot::JobObjects;

type Node = PartialObjectMeta<v1::Node>;
pub(crate) type ConfigMap = PartialObjectMeta<v1::ConfigMap>;

/// A key that queues every config.
pub(crate) const EVERY_CONFIG: Key = Key { namespace: String::new(), name: String::new() };

const NODES_QUIET: Duration = Duration::from_millis(200);
const NODES_LONGEST_WAIT: Duration = Duration::from_secs(5);

pub(crate) struct Caches {
    pub(crate) namespace: String,
    pub(crate) configs: Informer<MachineOSConfig>,
    pub(crate) configs_by_pool: Index<MachineOSConfig>,
    pub(crate) builds: Informer<MachineOSBuild>,
    pub(crate) builds_by_config: Index<MachineOSBuild>,
    pub(crate) pools: Informer<MachineConfigPool>,
    pub(crate) policies: Informer<MachineOSPolicy>,
    pub(crate) renders: Informer<MachineConfig>,
    pub(crate) cluster: Informer<ControllerConfig>,
    pub(crate) secrets: Informer<Secret>,
    pub(crate) config_maps: Informer<ConfigMap>,
    pub(crate) jobs: Informer<Job>,
    nodes: Informer<Node>,
    node_events: OnceLock<Subscription>,
    bootc_pools: Informer<BootcNodePool>,
    pods: Informer<Pod>,
    pods_by_owner: Index<Pod>,
}

fn keys_in(configs: &Index<MachineOSConfig>, value: &str) -> Vec<Key> {
    configs.get(value).iter().map(|config| Key::of(&**config)).collect()
}

fn configs_of(by_pool: &Index<MachineOSConfig>, pools: &[Arc<MachineConfigPool>]) -> Vec<Key> {
    pools.iter().flat_map(|pool| keys_in(by_pool, &pool.name_any())).collect()
}

/// The config that a Job, a pod or an input was made for.
fn made_for(metadata: &ObjectMeta) -> Vec<Key> {
    let config = metadata.annotations.as_ref().and_then(|all| all.get(keys::CONFIG));
    config.map(Key::cluster).into_iter().collect()
}

fn name(metadata: &ObjectMeta) -> &str {
    metadata.name.as_deref().unwrap_or_default()
}

/// The image that a node runs, and the one that it is moving to.
fn images_of(node: &Node) -> [Option<&str>; 2] {
    [keys::NODE_CURRENT_IMAGE, keys::NODE_DESIRED_IMAGE].map(|key| annotation(node, key))
}

/// The image to which a failed update returns a pool's nodes. That of an empty pool never moves on.
fn way_back(pool: &MachineConfigPool) -> Option<String> {
    let has_nodes = pool.status.as_ref().is_some_and(|status| status.machine_count > 0);
    let last_good = RolloutRecord::of(pool).last_good?;
    (has_nodes && pool.has_rollout_status()).then_some(last_good.reference)
}

fn differ(old: &Node, new: &Node) -> bool {
    old.labels() != new.labels() || images_of(old) != images_of(new)
}

impl Caches {
    pub(crate) fn new(context: &ControllerContext) -> Self {
        let factories = context.factories();
        let ephemeral = (build_names::EPHEMERAL_LABELS.iter())
            .fold(factories.kube_namespaced.clone(), |factory, label| factory.having_label(label));
        let configs = factories.custom.informer::<MachineOSConfig>();
        let builds = factories.custom.informer::<MachineOSBuild>();
        let pods = ephemeral.informer::<Pod>();
        Self {
            namespace: context.namespace().to_owned(),
            configs_by_pool: configs.index(|c| vec![c.spec.machine_config_pool.name.clone()]),
            configs,
            builds_by_config: builds.index(|b| vec![b.spec.machine_os_config.name.clone()]),
            builds,
            pools: factories.custom.informer(),
            policies: factories.custom.informer(),
            renders: factories.custom.informer(),
            cluster: factories.custom.informer(),
            nodes: factories.kube.informer(),
            node_events: OnceLock::new(),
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

    pub(crate) fn add_watches(&self, builder: ControllerBuilder) -> ControllerBuilder {
        let builds = Filter::all().to_keys(|build: &MachineOSBuild| {
            vec![Key::cluster(&build.spec.machine_os_config.name)]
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
        let by_pool = self.configs_by_pool.clone();
        let signing_with = self.policies.index(|policy| {
            policy.spec.signing.iter().map(|signing| signing.secret_name.clone()).collect()
        });
        let secrets = Filter::all().to_keys_by_metadata(move |secret| {
            let policies = signing_with.get(name(secret));
            let signed = policies.iter().flat_map(|it| keys_in(&by_pool, &it.name_any())).collect();
            [keys_in(&by_secret, name(secret)), signed, made_for(secret)].concat()
        });

        // A pool's architecture can depend on its nodes, and the keys that it needs on their images.
        let by_pool = self.configs_by_pool.clone();
        let by_node = SelectorIndex::new(&self.pools, |pool| pool.spec.node_selector.as_ref());
        let queue = builder.queue();
        self.node_events.get_or_init(|| {
            self.nodes.subscribe(move |event| {
                let changed = match event {
                    Event::Updated { old, new } if differ(old, new) => vec![old, new],
                    Event::Existing(node) | Event::Added(node) | Event::Deleted(node) => vec![node],
                    _ => return,
                };
                for node in changed {
                    // A sync may count all nodes, so a rollout must not cause one for each node.
                    for key in configs_of(&by_pool, &by_node.candidates(&node.metadata)) {
                        queue.add_when_quiet(key, NODES_QUIET, NODES_LONGEST_WAIT);
                    }
                }
            })
        });
        // Through a pin, a BootcNodePool can run the image of a config that it does not follow.
        let bootc_pools = Filter::all()
            .on_update(|old: &BootcNodePool, new| {
                annotation(old, keys::FOLLOWS) != annotation(new, keys::FOLLOWS)
                    || old.images_in_use() != new.images_in_use()
            })
            .to_key(EVERY_CONFIG);
        let cluster = Filter::by_names(&[ControllerConfig::NAME]).to_key(EVERY_CONFIG);

        builder
            .informer(&self.configs, Filter::all())
            .informer(&self.builds, builds)
            .informer(&self.pools, self.named_after_pool())
            .informer(&self.renders, renders)
            .informer(&self.secrets, secrets)
            .informer(&self.jobs, Filter::all().to_keys_by_metadata(made_for))
            .informer(&self.pods, Filter::all().to_keys_by_metadata(made_for))
            .informer(&self.config_maps, Filter::all().to_keys_by_metadata(made_for))
            .informer_skip_events(&self.nodes)
            .optional_informer(&self.policies, self.named_after_pool())
            .optional_informer(&self.bootc_pools, bootc_pools)
            .optional_informer(&self.cluster, cluster)
    }

    /// Queues the pool's configs, and the pool's own name, to update statuses when it has no
    /// config.
    fn named_after_pool<K: Object>(&self) -> Filter<K> {
        let by_pool = self.configs_by_pool.clone();
        Filter::all().to_keys_by_metadata(move |object| {
            [keys_in(&by_pool, name(object)), vec![object.into()]].concat()
        })
    }

    /// The key of an object in the manager's namespace.
    pub(crate) fn key(&self, name: &str) -> Key {
        Key::namespaced(&self.namespace, name)
    }

    /// How many of a pool's nodes have each architecture.
    pub(crate) fn node_architectures(&self, pool: &MachineConfigPool) -> BTreeMap<String, usize> {
        let mut counts = BTreeMap::new();
        for node in self.nodes_of(pool) {
            if let Some(architecture) = node.labels().get(keys::ARCHITECTURE_LABEL) {
                *counts.entry(architecture.clone()).or_default() += 1;
            }
        }
        counts
    }

    fn nodes_of(&self, pool: &MachineConfigPool) -> Vec<Arc<Node>> {
        let selector = pool.spec.node_selector.clone().and_then(|it| Selector::try_from(it).ok());
        let mut nodes = self.nodes.list();
        nodes.retain(|node| selector.as_ref().is_some_and(|it| it.matches(node.labels())));
        nodes
    }

    pub(crate) fn has_follower(&self, config: &str) -> bool {
        self.bootc_pools.list().iter().any(|it| annotation(&**it, keys::FOLLOWS) == Some(config))
    }

    /// What a pool's nodes run or are moving to.
    pub(crate) fn digests_in_use(
        &self,
        pool: &MachineConfigPool,
        config: &str,
    ) -> BTreeSet<String> {
        let (nodes, mut followers) = (self.nodes_of(pool), self.bootc_pools.list());
        followers.retain(|it| annotation(&**it, keys::FOLLOWS) == Some(config));
        let of_nodes = nodes.iter().flat_map(|node| images_of(node)).flatten();
        let images = of_nodes.chain(followers.iter().flat_map(|it| it.images_in_use()));
        images.map(|image| digest_of(image).to_owned()).collect()
    }

    /// For each of `digests` that nodes run or may move to, words that name some of those nodes.
    pub(crate) fn users_of(&self, digests: &[&str]) -> HashMap<String, String> {
        let mut users = HashMap::<String, String>::new();
        let mut note = |image: &str, user: &dyn Fn() -> String| {
            if digests.contains(&digest_of(image)) {
                // The first by name, so that the condition's message does not flap.
                let first = users.entry(digest_of(image).to_owned()).or_insert_with(user);
                *first = user().min(std::mem::take(first));
            }
        };
        for node in self.nodes.list() {
            let user = || format!("Node {}", node.name_any());
            images_of(&node).into_iter().flatten().for_each(|image| note(image, &user));
        }
        for pool in self.bootc_pools.list() {
            let user = || format!("The nodes of BootcNodePool {}", pool.name_any());
            pool.images_in_use().into_iter().for_each(|image| note(image, &user));
        }
        for pool in self.pools.list() {
            let user = || format!("The nodes of pool {}", pool.name_any());
            way_back(&pool).iter().for_each(|image| note(image, &user));
        }
        users
    }

    pub(crate) fn job_objects(&self, build: &str) -> JobObjects {
        let job = self.jobs.last_good(&self.key(&build_names::job(build)));
        let uid = job.as_ref().and_then(|job| job.uid());
        let inputs = job::input_names(build).into_iter().filter_map(|(kind, name)| {
            let metadata = match kind {
                InputKind::ConfigMap => {
                    self.config_maps.last_good(&self.key(&name))?.metadata.clone()
                }
                InputKind::Secret => self.secrets.last_good(&self.key(&name))?.metadata.clone(),
            };
            Some((kind, metadata))
        });
        let pods = uid.map(|uid| self.pods_by_owner.get(&uid)).unwrap_or_default();
        JobObjects { job, pods, inputs: inputs.collect(), ..JobObjects::default() }
    }

    pub(crate) fn push_login(&self, config: &MachineOSConfig) -> Result<Login, Verdict> {
        self.login("spec.renderedImagePushSecret", &config.spec.rendered_image_push_secret.name)
    }

    pub(crate) fn pull_login(&self, config: &MachineOSConfig) -> Result<Login, Verdict> {
        match &config.spec.base_image_pull_secret {
            Some(secret) => self.login("spec.baseImagePullSecret", &secret.name),
            None if self.secrets.last_good(&self.key(DEFAULT_PULL_SECRET)).is_none() => {
                Ok(Login::default())
            }
            None => self.login("The default of spec.baseImagePullSecret", DEFAULT_PULL_SECRET),
        }
    }

    fn login(&self, field: &str, name: &str) -> Result<Login, Verdict> {
        Login::new(field, name, self.secrets.last_good(&self.key(name)).as_deref())
    }
}

#[cfg(test)]
mod tests {
    use machinist_api::machineconfiguration::RENDERED;
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn nodes_may_return_to_the_last_good_image_while_their_pool_is_rolled_out() {
        let record = json!({"lastGood": {"reference": "os@sha256:a"}}).to_string();
        let rolled_out = json!([{"type": RENDERED, "status": "True"}]);
        for (nodes, conditions, expected) in
            [(1, &rolled_out, Some("os@sha256:a")), (0, &rolled_out, None), (1, &json!([]), None)]
        {
            let status = json!({"machineCount": nodes, "conditions": conditions});
            let metadata = json!({"annotations": {keys::ROLLOUT: record}});
            let pool = from_value(json!({"metadata": metadata, "spec": {}, "status": status}));
            assert_eq!(way_back(&pool.unwrap()).as_deref(), expected, "{nodes} {conditions}");
        }
    }
}
