//! Hands a config's image, or its pool's pin, to the BootcNodePools that follow it.

use std::sync::Arc;

use kube::ResourceExt;
use kube::api::Patch;
use kube::core::ObjectMeta;
use machinist_api::bootc::BootcNodePool;
use machinist_api::keys::{FOLLOWS, HANDED_OVER};
use machinist_api::meta::{annotation, is_terminating};
use machinist_api::os_build::MachineOSBuild;
use machinist_runtime::{
    ApiErrorExt, Controller, ControllerContext, Filter, Index, Key, RetryableError, SyncContext,
    Syncer, Writer,
};
use serde_json::json;

use crate::changes::{Changes, Confirm, Confirmation};
use crate::finished::FinishedChange;
use crate::handed_over;

/// The controller, whose key is the name of a MachineOSConfig.
pub(crate) fn controller(context: &ControllerContext, confirm: Confirm) -> Controller {
    let writer = context.writer("build");
    let changes = Changes::new(context, writer.clone(), confirm);
    let bootc_pools = context.factories().custom.informer();
    let followed =
        |pool: &BootcNodePool| Vec::from_iter(annotation(pool, FOLLOWS).map(str::to_owned));
    let following =
        Filter::all().to_keys(move |pool| followed(pool).into_iter().map(Key::cluster).collect());

    let by_pool = changes.configs_by_pool.clone();
    let of_pool = move |pool: &ObjectMeta| {
        let configs = by_pool.get(pool.name.as_deref().unwrap_or_default());
        configs.iter().map(|config| Key::of(&**config)).collect()
    };
    let of_build = |build: &MachineOSBuild| vec![Key::cluster(&build.spec.machine_os_config.name)];

    Controller::builder(context, "bootc-follow")
        .optional_informer(&bootc_pools, following)
        .informer(&changes.configs, Filter::all())
        .informer(&changes.builds, Filter::all().to_keys(of_build))
        .informer(&changes.pools, Filter::all().to_keys_by_metadata(of_pool.clone()))
        .optional_informer(&changes.policies, Filter::all().to_keys_by_metadata(of_pool))
        .recorder(context.recorder("machineosbuilder"))
        .build(Follow { followers: bootc_pools.index(followed), changes, writer })
}

struct Follow {
    followers: Index<BootcNodePool>,
    changes: Changes,
    writer: Writer,
}

impl Syncer for Follow {
    async fn sync(&self, context: SyncContext) -> anyhow::Result<()> {
        let (key, events) = (&context.key, &context.recorder);
        let mut followers = self.followers.get(&key.name);
        let Some(config) = self.changes.configs.last_good(key) else {
            for follower in followers {
                let note = format!("{FOLLOWS} names {:?}, which does not exist", key.name);
                events.warning(&*follower, "MachineOSConfigMissing", note);
            }
            self.changes.forget(key);
            return Ok(());
        };
        let change = self.changes.cached(&config, |declared| declared.finished_change());
        let is_behind =
            |it: &BootcNodePool| change.as_ref().is_some_and(|to| it.image() != to.image);
        followers.retain(|it| is_behind(it) && !is_terminating(&**it));
        let Some(change) = change.filter(|_| !followers.is_empty()) else {
            self.changes.forget(key);
            return Ok(());
        };
        match self.changes.confirm(&context, &config, &change).await? {
            Confirmation::Waiting => {}
            Confirmation::Failing(RetryableError { reason, message, .. }) => {
                followers.iter().for_each(|it| events.warning(&**it, reason, &message));
            }
            Confirmation::Given(_) => self.hand_over(&context, &followers, &change).await?,
        }
        Ok(())
    }
}

impl Follow {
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
