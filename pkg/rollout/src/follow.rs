//! Hands a config's image, or its pool's pin, to the BootcNodePools that follow it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use kube::ResourceExt;
use kube::api::Patch;
use kube::core::ObjectMeta;
use machinist_api::bootc::BootcNodePool;
use machinist_api::keys::{FOLLOWS, HANDED_OVER};
use machinist_api::machineconfiguration::MachineConfigPool;
use machinist_api::meta::{annotation, is_terminating};
use machinist_api::os_build::{MachineOSBuild, MachineOSConfig};
use machinist_api::policy::MachineOSPolicy;
use machinist_runtime::{
    ApiErrorExt, Controller, ControllerContext, Filter, Index, Informer, Key, Requeue,
    RetryableError, SyncContext, Syncer, TaskStatus, Tasks, Writer,
};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::Instant;

use crate::finished::{Declared, FinishedChange};
use crate::handed_over;

/// Each new image reboots nodes, so a run of edits should end before one is handed over.
const QUIET_TIME: Duration = Duration::from_secs(5);

type Confirm = Arc<
    dyn Fn(Arc<MachineOSConfig>, String) -> BoxFuture<'static, anyhow::Result<()>> + Send + Sync,
>;

/// The controller, whose key is the name of a MachineOSConfig.
pub(crate) fn controller(context: &ControllerContext, confirm: Confirm) -> Controller {
    let custom = &context.factories().custom;
    let (bootc_pools, configs, pools) = (custom.informer(), custom.informer(), custom.informer());
    let (policies, builds) = (custom.informer(), custom.informer());
    let followed =
        |pool: &BootcNodePool| Vec::from_iter(annotation(pool, FOLLOWS).map(str::to_owned));
    let following =
        Filter::all().to_keys(move |pool| followed(pool).into_iter().map(Key::cluster).collect());

    let by_pool =
        configs.index(|c: &MachineOSConfig| vec![c.spec.machine_config_pool.name.clone()]);
    let of_pool = move |pool: &ObjectMeta| {
        let configs = by_pool.get(pool.name.as_deref().unwrap_or_default());
        configs.iter().map(|config| Key::of(&**config)).collect()
    };
    let of_build = |build: &MachineOSBuild| vec![Key::cluster(&build.spec.machine_os_config.name)];

    Controller::builder(context, "bootc-follow")
        .optional_informer(&bootc_pools, following)
        .informer(&configs, Filter::all())
        .informer(&builds, Filter::all().to_keys(of_build))
        .informer(&pools, Filter::all().to_keys_by_metadata(of_pool.clone()))
        .optional_informer(&policies, Filter::all().to_keys_by_metadata(of_pool))
        .recorder(context.recorder("machineosbuilder"))
        .build(Follow {
            followers: bootc_pools.index(followed),
            configs,
            pools,
            policies,
            builds,
            confirm,
            writer: context.writer("build"),
            pending: Mutex::default(),
        })
}

struct Follow {
    followers: Index<BootcNodePool>,
    configs: Informer<MachineOSConfig>,
    pools: Informer<MachineConfigPool>,
    policies: Informer<MachineOSPolicy>,
    builds: Informer<MachineOSBuild>,
    confirm: Confirm,
    writer: Writer,
    pending: Mutex<HashMap<Key, Pending>>,
}

/// A finished change that some follower does not have yet.
struct Pending {
    change: FinishedChange,
    /// When this process first saw it.
    since: Instant,
    check: Tasks<(), ()>,
}

/// The keys of a config's pool, which is also that of its policy, and of its current build.
fn related(config: &MachineOSConfig) -> (Key, Key) {
    let build = config.status.as_ref().and_then(|status| status.machine_os_build.as_ref());
    let build = build.map_or("", |build| &build.name);
    (Key::cluster(&config.spec.machine_config_pool.name), Key::cluster(build))
}

impl Syncer for Follow {
    async fn sync(&self, context: SyncContext) -> anyhow::Result<()> {
        let (key, events) = (&context.key, &context.recorder);
        // Any return that does not put this back restarts the quiet time and the check.
        let pending = self.pending.lock().remove(key);
        let mut followers = self.followers.get(&key.name);
        let Some(config) = self.configs.last_good(key) else {
            for follower in followers {
                let note = format!("{FOLLOWS} names {:?}, which does not exist", key.name);
                events.warning(&*follower, "MachineOSConfigMissing", note);
            }
            return Ok(());
        };
        let Some(change) = self.cached_change(&config) else { return Ok(()) };
        followers.retain(|it| it.image() != change.image && !is_terminating(&**it));
        if followers.is_empty() {
            return Ok(());
        }

        let mut pending = pending.filter(|it| it.change == change).unwrap_or_else(|| {
            let (queue, key) = (context.queue.clone(), key.clone());
            let check = Tasks::new(Arc::new(move || queue.add(key.clone())));
            Pending { change: change.clone(), since: Instant::now(), check }
        });
        let is_confirmed = self.is_quiet_and_confirmed(&context, &mut pending, &config, &followers);
        self.pending.lock().insert(key.clone(), pending);
        if !is_confirmed {
            return Ok(());
        }
        // A cache that has missed an edit or a pause would hand over half of a change.
        if self.stored_change(&config).await?.as_ref() != Some(&change) {
            return Err(Requeue.into());
        }
        self.hand_over(&context, &followers, &change).await
    }
}

impl Follow {
    fn cached_change(&self, config: &MachineOSConfig) -> Option<FinishedChange> {
        let (pool, build) = related(config);
        let policy = self.policies.get(&pool).ok()?;
        let (pool, build) = (self.pools.get(&pool).ok()??, self.builds.get(&build).ok().flatten());
        Declared { config, pool: &pool, policy: policy.as_deref(), build: build.as_deref() }
            .finished_change()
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

    /// Waits for the quiet time, then asks the registry. A confirmation is good for one attempt.
    fn is_quiet_and_confirmed(
        &self,
        context: &SyncContext,
        pending: &mut Pending,
        config: &Arc<MachineOSConfig>,
        followers: &[Arc<BootcNodePool>],
    ) -> bool {
        let wait = QUIET_TIME.saturating_sub(pending.since.elapsed());
        match pending.check.poll(&()) {
            None if !wait.is_zero() => context.requeue_after(wait),
            None => {
                let (confirm, config) = (self.confirm.clone(), config.clone());
                let image = pending.change.image.clone();
                let unconfirmed =
                    |error| RetryableError::new("ImageNotConfirmed", format!("{error:#}"));
                pending.check.start((), move || {
                    confirm(config.clone(), image.clone())
                        .map(move |it| it.map_err(unconfirmed))
                        .boxed()
                });
            }
            Some(TaskStatus::Running) => {}
            Some(TaskStatus::Retrying(RetryableError { reason, message, .. })) => {
                followers.iter().for_each(|it| context.recorder.warning(&**it, reason, &message));
            }
            Some(TaskStatus::Done(())) => {
                // If this attempt fails, the next comes after another quiet time.
                pending.check.retain(|()| false);
                pending.since = Instant::now();
                return true;
            }
        }
        false
    }

    async fn hand_over(
        &self,
        context: &SyncContext,
        followers: &[Arc<BootcNodePool>],
        change: &FinishedChange,
    ) -> anyhow::Result<()> {
        let (image, mut outcome) = (change.image.as_str(), Ok(()));
        for follower in followers.iter().map(Arc::as_ref) {
            let annotations =
                json!({HANDED_OVER: handed_over::after(follower.handed_over(), change)});
            let patch = json!({
                "metadata": {"resourceVersion": follower.resource_version(), "annotations": annotations},
                "spec": {"image": {"ref": image}},
            });
            match self.writer.patch::<BootcNodePool>(&Key::of(follower), Patch::Merge(&patch)).await
            {
                Ok(_) => context.recorder.normal(follower, "ImageHandedOver", image),
                Err(error) => {
                    // A retry alone will not mend these, so the user must hear of them.
                    if error.is_permanent() {
                        context.recorder.warning(follower, "HandOverRefused", error.message());
                    }
                    outcome = Err(error.into());
                }
            }
        }
        outcome
    }
}
