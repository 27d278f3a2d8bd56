//! When a pool's image may go to its nodes: its change is finished, has been quiet for a while, and
//! the registry has just confirmed the image.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use machinist_api::machineconfiguration::MachineConfigPool;
use machinist_api::os_build::{MachineOSBuild, MachineOSConfig};
use machinist_api::policy::MachineOSPolicy;
use machinist_runtime::{
    ControllerContext, Index, Informer, Key, Requeue, RetryableError, SyncContext, TaskStatus,
    Tasks, Writer,
};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::finished::{Declared, FinishedChange};

/// Each new image reboots nodes, so a run of edits should end before one is handed over.
const QUIET_TIME: Duration = Duration::from_secs(5);

/// Succeeds if the registry has all of an image, which is the config's or its pool's pin. If the
/// image is an index, it gives the digests of the index's manifests.
pub type Confirm = Arc<
    dyn Fn(Arc<MachineOSConfig>, String) -> BoxFuture<'static, anyhow::Result<Vec<String>>>
        + Send
        + Sync,
>;

pub(crate) struct Changes {
    pub(crate) configs: Informer<MachineOSConfig>,
    pub(crate) configs_by_pool: Index<MachineOSConfig>,
    pub(crate) pools: Informer<MachineConfigPool>,
    pub(crate) policies: Informer<MachineOSPolicy>,
    pub(crate) builds: Informer<MachineOSBuild>,
    confirm: Confirm,
    writer: Writer,
    pending: Mutex<HashMap<Key, Pending>>,
}

/// A finished change that has not been handed over yet.
struct Pending {
    change: FinishedChange,
    /// When this process first saw it.
    since: Instant,
    check: Tasks<(), Vec<String>>,
}

pub(crate) enum Confirmation {
    Waiting,
    Failing(RetryableError),
    /// With the manifests of an index. It is good for one attempt.
    Given(Vec<String>),
}

/// The keys of a config's pool, which is also that of its policy, and of its current build.
fn related(config: &MachineOSConfig) -> (Key, Key) {
    let build = config.status.as_ref().and_then(|status| status.machine_os_build.as_ref());
    let build = build.map_or("", |build| &build.name);
    (Key::cluster(&config.spec.machine_config_pool.name), Key::cluster(build))
}

impl Changes {
    pub(crate) fn new(context: &ControllerContext, writer: Writer, confirm: Confirm) -> Self {
        let custom = &context.factories().custom;
        let configs = custom.informer::<MachineOSConfig>();
        Self {
            configs_by_pool: configs.index(|it| vec![it.spec.machine_config_pool.name.clone()]),
            configs,
            pools: custom.informer(),
            policies: custom.informer(),
            builds: custom.informer(),
            confirm,
            writer,
            pending: Mutex::default(),
        }
    }

    /// What `read` finds in the cached objects that say what a config's pool should run.
    pub(crate) fn cached<T>(
        &self,
        config: &MachineOSConfig,
        read: impl FnOnce(Declared) -> Option<T>,
    ) -> Option<T> {
        let (pool, build) = related(config);
        let policy = self.policies.get(&pool).ok()?;
        let (pool, build) = (self.pools.get(&pool).ok()??, self.builds.get(&build).ok().flatten());
        read(Declared { config, pool: &pool, policy: policy.as_deref(), build: build.as_deref() })
    }

    /// Restarts the quiet time and the check.
    pub(crate) fn forget(&self, key: &Key) {
        self.pending.lock().remove(key);
    }

    /// Waits for the quiet time, then asks the registry. The sync is woken for each of these.
    pub(crate) async fn confirm(
        &self,
        context: &SyncContext,
        config: &Arc<MachineOSConfig>,
        change: &FinishedChange,
    ) -> anyhow::Result<Confirmation> {
        let confirmation = self.poll(context, config, change);
        // A cache that has missed an edit or a pause would hand over half of a change.
        if matches!(confirmation, Confirmation::Given(_))
            && self.stored_change(config).await?.as_ref() != Some(change)
        {
            return Err(Requeue.into());
        }
        Ok(confirmation)
    }

    fn poll(
        &self,
        context: &SyncContext,
        config: &Arc<MachineOSConfig>,
        change: &FinishedChange,
    ) -> Confirmation {
        let mut all = self.pending.lock();
        let known = all.remove(&context.key).filter(|pending| pending.change == *change);
        let pending = all.entry(context.key.clone()).or_insert(known.unwrap_or_else(|| {
            let (queue, key) = (context.queue.clone(), context.key.clone());
            let check = Tasks::new(Arc::new(move || queue.add(key.clone())));
            Pending { change: change.clone(), since: Instant::now(), check }
        }));
        let wait = QUIET_TIME.saturating_sub(pending.since.elapsed());
        match pending.check.poll(&()) {
            None if !wait.is_zero() => context.requeue_after(wait),
            None => {
                let (confirm, config) = (self.confirm.clone(), config.clone());
                let image = change.image.clone();
                let unconfirmed =
                    |error| RetryableError::new("ImageNotConfirmed", format!("{error:#}"));
                pending.check.start((), move || {
                    confirm(config.clone(), image.clone())
                        .map(move |it| it.map_err(unconfirmed))
                        .boxed()
                });
            }
            Some(TaskStatus::Running) => {}
            Some(TaskStatus::Retrying(error)) => return Confirmation::Failing(error),
            Some(TaskStatus::Done(manifests)) => {
                // If this attempt fails, the next comes after another quiet time.
                pending.check.retain(|()| false);
                pending.since = Instant::now();
                return Confirmation::Given(manifests);
            }
        }
        Confirmation::Waiting
    }

    async fn stored_change(
        &self,
        config: &MachineOSConfig,
    ) -> kube::Result<Option<FinishedChange>> {
        let (writer, config_key, (pool, build)) = (&self.writer, Key::of(config), related(config));
        // A config that has had no image can have a pin.
        let build = async {
            if build.name.is_empty() {
                Ok(None)
            } else {
                writer.get::<MachineOSBuild>(&build).await
            }
        };
        let stored =
            tokio::try_join!(writer.get(&config_key), writer.get(&pool), build, writer.get(&pool))?;
        let (Some(config), Some(pool), build, policy) = &stored else { return Ok(None) };
        let (policy, build) = (Option::as_ref(policy), build.as_ref());
        Ok(Declared { config, pool, policy, build }.finished_change())
    }
}
