//! Hands a config's image to the BootcNodePools that follow it.

use std::collections::HashMap;
use std::time::Duration;

use kube::ResourceExt;
use kube::api::Patch;
use machinist_api::bootc::BootcNodePool;
use machinist_api::keys::FOLLOWS;
use machinist_api::machineconfiguration::MachineConfigPool;
use machinist_api::meta::{annotation, is_terminating};
use machinist_api::os_build::MachineOSConfig;
use machinist_runtime::{
    ApiErrorExt, Controller, ControllerContext, Filter, Index, Informer, Key, Requeue, SyncContext,
    Syncer, Writer,
};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::Instant;

/// Each new image reboots nodes, so a run of edits should end before one is handed over.
const SETTLING_TIME: Duration = Duration::from_secs(5);

/// The controller, whose key is the name of a MachineOSConfig.
pub(crate) fn controller(context: &ControllerContext) -> Controller {
    let custom = &context.factories().custom;
    let (bootc_pools, configs, pools) = (custom.informer(), custom.informer(), custom.informer());
    let followed =
        |pool: &BootcNodePool| Vec::from_iter(annotation(pool, FOLLOWS).map(str::to_owned));

    let by_pool =
        configs.index(|c: &MachineOSConfig| vec![c.spec.machine_config_pool.name.clone()]);
    let pausing = Filter::all()
        .on_update(|old: &MachineConfigPool, new| old.spec.paused != new.spec.paused)
        .to_keys(move |pool| by_pool.get(&pool.name_any()).iter().map(|c| Key::of(&**c)).collect());
    let following =
        Filter::all().to_keys(move |pool| followed(pool).into_iter().map(Key::cluster).collect());

    Controller::builder(context, "bootc-follow")
        .optional_informer(&bootc_pools, following)
        .informer(
            &configs,
            Filter::all().on_update(|old: &MachineOSConfig, new| old.image() != new.image()),
        )
        .informer(&pools, pausing)
        .recorder(context.recorder("machineosbuilder"))
        .build(Follow {
            followers: bootc_pools.index(followed),
            configs,
            pools,
            writer: context.writer("build"),
            current: Mutex::default(),
        })
}

struct Follow {
    followers: Index<BootcNodePool>,
    configs: Informer<MachineOSConfig>,
    pools: Informer<MachineConfigPool>,
    writer: Writer,
    /// Each config's image, and since when this process has seen it.
    current: Mutex<HashMap<Key, (String, Instant)>>,
}

/// The image that a config's followers may have.
fn released<'a>(config: &'a MachineOSConfig, pool: Option<&MachineConfigPool>) -> Option<&'a str> {
    config.image().filter(|_| !is_terminating(config) && !pool.is_some_and(|pool| pool.spec.paused))
}

impl Follow {
    /// How much longer `image` must stay current.
    fn time_to_settle(&self, key: &Key, image: Option<&str>) -> Duration {
        let mut current = self.current.lock();
        let known = current.remove(key).filter(|(known, _)| Some(known.as_str()) == image);
        let since = known.map_or_else(Instant::now, |(_, since)| since);
        current.extend(image.map(|image| (key.clone(), (image.to_owned(), since))));
        SETTLING_TIME.saturating_sub(since.elapsed())
    }
}

impl Syncer for Follow {
    async fn sync(&self, context: SyncContext) -> anyhow::Result<()> {
        let (key, events) = (&context.key, &context.recorder);
        let config = self.configs.last_good(key);
        let wait = self.time_to_settle(key, config.as_ref().and_then(|config| config.image()));
        let mut followers = self.followers.get(&key.name);
        let Some(config) = config else {
            for follower in followers {
                let note = format!("{} names {:?}, which does not exist", FOLLOWS, key.name);
                events.warning(&*follower, "MachineOSConfigMissing", note);
            }
            return Ok(());
        };
        let pool = Key::cluster(&config.spec.machine_config_pool.name);
        let Some(image) = released(&config, self.pools.last_good(&pool).as_deref()) else {
            return Ok(());
        };
        followers.retain(|follower| follower.image() != image && !is_terminating(&**follower));
        if followers.is_empty() {
            return Ok(());
        }
        if !wait.is_zero() {
            context.requeue_after(wait);
            return Ok(());
        }

        // A cache that has missed a pause or a newer image would reboot nodes for nothing.
        let (config, pool) = tokio::try_join!(self.writer.get(key), self.writer.get(&pool))?;
        if config.as_ref().and_then(|config| released(config, pool.as_ref())) != Some(image) {
            return Err(Requeue.into());
        }
        let mut outcome = Ok(());
        for follower in followers {
            let patch = json!({
                "metadata": {"resourceVersion": follower.metadata.resource_version},
                "spec": {"image": {"ref": image}},
            });
            let follower_key = Key::of(&*follower);
            match self.writer.patch::<BootcNodePool>(&follower_key, Patch::Merge(&patch)).await {
                Ok(_) => events.normal(&*follower, "ImageHandedOver", image),
                Err(error) => {
                    if error.is_permanent() {
                        events.warning(&*follower, "HandOverRefused", error.message());
                    }
                    outcome = Err(error.into());
                }
            }
        }
        outcome
    }
}
