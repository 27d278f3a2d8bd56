//! One sync's view of a config, kept current with its own writes.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use kube::api::{Patch, PropagationPolicy};
use kube::core::ObjectMeta;
use kube::{Resource, ResourceExt};
use machinist_api::machineconfiguration::{ControllerConfig, MachineConfigPool};
use machinist_api::os_build::{MachineOSBuild, MachineOSConfig};
use machinist_runtime::{Informer, Key, Object, Requeue, Written};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::Shared;
use super::prune::Pruned;
use crate::access::{Access, DEFAULT_PULL_SECRET, Login};
use crate::assemble::{Outcome, RepositoryLock};
use crate::names;
use crate::objects::Job;
use crate::report::Problem;
use machinist_runtime::Tasks;

/// What is kept between a config's passes. Losing it costs requests, never correctness.
pub(super) struct Memory {
    pub(super) work: Tasks<(String, String), Outcome>,
    pub(super) chores: Tasks<(String, String), Pruned>,
    locks: HashMap<String, Weak<tokio::sync::Mutex<()>>>,
    /// The UID of a build whose image was just seen in the registry, until the config names it.
    pub(super) verified: Option<String>,
    /// When the current image was last known to be in the registry, or else first seen.
    pub(super) last_check: Instant,
    /// A repository whose digest form the CRD accepts.
    pub(super) accepted_repository: Option<String>,
    /// A Job's UID, and how many of its attempts had failed when it was last seen.
    pub(super) failed_attempts: Option<(String, u32)>,
    /// The config as the last pass saw it, to clear up after once it is gone.
    pub(super) last_seen: Option<Arc<MachineOSConfig>>,
}

impl Memory {
    pub(super) fn new(shared: &Shared, key: &Key) -> Self {
        let (queue, key) = (shared.queue.clone(), key.clone());
        let wake = Arc::new(move || queue.add(key.clone()));
        Self {
            work: Tasks::new(wake.clone()),
            chores: Tasks::new(wake),
            locks: HashMap::new(),
            verified: None,
            last_check: Instant::now(),
            accepted_repository: None,
            failed_attempts: None,
            last_seen: None,
        }
    }

    pub(super) fn lock(&mut self, repository: String) -> RepositoryLock {
        self.locks.retain(|_, lock| lock.strong_count() > 0);
        let lock = self.locks.get(&repository).and_then(Weak::upgrade).unwrap_or_default();
        self.locks.insert(repository, Arc::downgrade(&lock));
        lock
    }
}

/// Waits until a cache shows a write.
type Echo = Box<dyn FnOnce() -> BoxFuture<'static, bool> + Send + Sync>;

pub(super) struct Pass<'a> {
    pub(super) shared: &'a Arc<Shared>,
    pub(super) key: &'a Key,
    pub(super) memory: Memory,
    pub(super) config: Option<Arc<MachineOSConfig>>,
    pub(super) pool: Option<Arc<MachineConfigPool>>,
    pub(super) cluster: Option<Arc<ControllerConfig>>,
    pub(super) builds: Vec<Arc<MachineOSBuild>>,
    /// The name of the wanted build, once that is known to exist.
    pub(super) target: Option<String>,
    confirmed: bool,
    echoes: Vec<Echo>,
}

fn version(object: Option<&impl Resource>) -> Option<(&Option<String>, Option<i64>)> {
    object.map(|object| (&object.meta().uid, object.meta().generation))
}

impl<'a> Pass<'a> {
    pub(super) fn new(shared: &'a Arc<Shared>, key: &'a Key, memory: Memory) -> Self {
        let caches = &shared.caches;
        let config = caches.configs.last_good(key);
        let pool =
            config.as_ref().map_or(&key.name, |config| &config.spec.machine_config_pool.name);
        Self {
            pool: caches.pools.last_good(&Key::cluster(pool)),
            cluster: caches.cluster.last_good(&Key::cluster(ControllerConfig::NAME)),
            builds: caches.builds_by_config.get(&key.name),
            config,
            shared,
            key,
            memory,
            target: None,
            confirmed: false,
            echoes: Vec::new(),
        }
    }

    /// Lets the caches catch up with this pass's writes, and gives what is worth remembering.
    pub(super) async fn finish(self) -> Option<Memory> {
        join_all(self.echoes.into_iter().map(|echo| echo()).collect::<Vec<_>>()).await;
        (self.config.is_some() || !self.builds.is_empty()).then_some(self.memory)
    }

    pub(super) fn live_config(&self) -> Option<Arc<MachineOSConfig>> {
        self.config.clone().filter(|config| !names::is_terminating(&**config))
    }

    pub(super) fn build(&self, name: &str) -> Option<Arc<MachineOSBuild>> {
        self.builds.iter().find(|build| build.metadata.name.as_deref() == Some(name)).cloned()
    }

    pub(super) fn target_build(&self) -> Option<Arc<MachineOSBuild>> {
        self.build(self.target.as_deref()?)
    }

    /// The Job that has a build's Job's name, whoever owns it.
    pub(super) fn cached_job(&self, build: &MachineOSBuild) -> Option<Arc<Job>> {
        self.shared.caches.jobs.last_good(&self.job_key(build))
    }

    pub(super) fn job_key(&self, build: &MachineOSBuild) -> Key {
        self.shared.key(&names::job(&build.name_any()))
    }

    pub(super) fn login(&self, field: &str, name: &str) -> Result<Login, Problem> {
        let secret = self.shared.caches.secrets.last_good(&self.shared.key(name));
        Login::new(field, name, secret.as_deref())
    }

    pub(super) fn push_login(&self, name: &str) -> Result<Login, Problem> {
        self.login("spec.renderedImagePushSecret", name)
    }

    pub(super) fn access_with(&self, pull: Login, push: Login) -> Access {
        Access::new(pull, push, &self.shared.options, self.cluster.as_ref().map(|c| &c.spec))
    }

    pub(super) fn access(&self, config: &MachineOSConfig) -> Result<Access, Problem> {
        let push = self.push_login(&config.spec.rendered_image_push_secret.name)?;
        let default = self.shared.key(DEFAULT_PULL_SECRET);
        let pull = match &config.spec.base_image_pull_secret {
            Some(secret) => self.login("spec.baseImagePullSecret", &secret.name)?,
            None if self.shared.caches.secrets.last_good(&default).is_none() => Login::default(),
            None => self.login("The default of spec.baseImagePullSecret", DEFAULT_PULL_SECRET)?,
        };
        Ok(self.access_with(pull, push))
    }

    /// Checks with the server that this pass's inputs are the latest. A step that a stale cache
    /// could make harmful, such as deleting a build or starting a Job, comes after this.
    pub(super) async fn confirm(&mut self) -> anyhow::Result<()> {
        if self.confirmed {
            return Ok(());
        }
        let writer = &self.shared.writer;
        let pool =
            self.config.as_ref().map_or(&self.key.name, |c| &c.spec.machine_config_pool.name);
        let (pool, cluster) = (Key::cluster(pool), Key::cluster(ControllerConfig::NAME));
        let (config, pool, cluster) = tokio::try_join!(
            writer.get::<MachineOSConfig>(self.key),
            writer.get::<MachineConfigPool>(&pool),
            writer.get::<ControllerConfig>(&cluster),
        )?;
        let ours = self.config.as_ref().and_then(|config| config.resource_version());
        self.confirmed = config.and_then(|config| config.resource_version()) == ours
            && version(pool.as_ref()) == version(self.pool.as_deref())
            && version(cluster.as_ref()) == version(self.cluster.as_deref());
        if self.confirmed { Ok(()) } else { Err(Requeue.into()) }
    }

    /// Has [`finish`](Self::finish) wait until `cache` shows a write.
    pub(super) fn expect<K: Object>(&mut self, cache: &Informer<K>, written: &ObjectMeta) {
        let (cache, written) = (cache.clone(), written.clone());
        self.echoes
            .push(Box::new(|| async move { cache.wait_for_version(&written).await }.boxed()));
    }

    pub(super) fn note_build(&mut self, written: &Written) -> anyhow::Result<Arc<MachineOSBuild>> {
        let build = Arc::new(written.decode::<MachineOSBuild>()?);
        self.builds.retain(|other| other.metadata.name != build.metadata.name);
        self.builds.push(build.clone());
        self.expect(&self.shared.caches.builds, &written.metadata);
        Ok(build)
    }

    /// Merges `patch` into an object or its status, unless the object has changed since it was seen.
    pub(super) async fn patch<K: Resource<DynamicType = ()>>(
        &self,
        seen: &K,
        mut patch: Value,
    ) -> kube::Result<Written> {
        patch["metadata"]["resourceVersion"] = json!(seen.meta().resource_version);
        let (writer, key) = (&self.shared.writer, Key::of(seen));
        match patch.get("status") {
            Some(_) => writer.patch_status::<K>(&key, Patch::Merge(&patch)).await,
            None => writer.patch::<K>(&key, Patch::Merge(&patch)).await,
        }
    }

    pub(super) async fn patch_build(
        &mut self,
        build: &MachineOSBuild,
        patch: Value,
    ) -> anyhow::Result<Arc<MachineOSBuild>> {
        let written = self.patch(build, patch).await?;
        self.note_build(&written)
    }

    pub(super) async fn patch_config(
        &mut self,
        config: &MachineOSConfig,
        patch: Value,
    ) -> anyhow::Result<Arc<MachineOSConfig>> {
        let written = self.patch(config, patch).await?;
        self.expect(&self.shared.caches.configs, &written.metadata);
        Ok(self.config.insert(Arc::new(written.decode()?)).clone())
    }

    /// Its finalizer keeps it until `tidy` has cleared up after it.
    pub(super) async fn delete_build(
        &mut self,
        build: &MachineOSBuild,
        why: &str,
    ) -> anyhow::Result<()> {
        self.confirm().await?;
        let writer = &self.shared.writer;
        if writer.delete::<MachineOSBuild>(&build.metadata, PropagationPolicy::Background).await? {
            self.shared.events.normal(build, "BuildDeleted", format!("Deleted because {why}"));
        }
        self.builds.retain(|other| other.metadata.uid != build.metadata.uid);
        Ok(())
    }
}

pub(super) fn annotate(annotations: Value) -> Value {
    json!({"metadata": {"annotations": annotations}})
}
