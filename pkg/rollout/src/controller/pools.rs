//! Stores a pool's images, and reports its nodes in its status.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::Patch;
use machinist_api::conditions::{self, STALLED, Verdict};
use machinist_api::keys;
use machinist_api::machineconfiguration::{
    MachineConfigPool, MachineConfigPoolStatus, NODES_LEFT_ALONE,
};
use machinist_api::meta::annotation;
use machinist_api::node::Target;
use machinist_api::os_build::{MachineOSConfig, digest_of};
use machinist_api::rollout::RolloutRecord;
use machinist_runtime::{Key, Requeue, SyncContext, Syncer};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::Shared;
use super::writes::difference;
use crate::changes::Confirmation;
use crate::finished::FinishedChange;
use crate::handed_over;
use crate::pool::Rollout;
use crate::record::next_record;
use crate::status::{Report, WAITING_FOR_IMAGE};
use crate::words::{PAUSED, until};

/// A status in which only counts and messages have changed is written at most this often.
const STATUS_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Pools {
    shared: Arc<Shared>,
    last_written: Mutex<HashMap<Key, Instant>>,
}

/// How the image of all that is declared relates to the pool's target.
enum Declaration {
    /// It is the target, or may now become it.
    Target(Target, FinishedChange),
    Pending(Verdict),
}

impl Syncer for Pools {
    async fn sync(&self, context: SyncContext) -> anyhow::Result<()> {
        let (shared, key) = (&*self.shared, &context.key);
        let pool = shared.changes.pools.get(key)?;
        shared.changes.policies.get(key)?;
        shared.refresh_pool(&key.name);
        let rollout = shared.fleet.lock().rollout(&key.name).map(|(rollout, _)| rollout.clone());
        let (Some(pool), Some(rollout)) = (&pool, rollout) else {
            shared.changes.forget(key);
            self.last_written.lock().remove(key);
            let Some(pool) = pool else { return Ok(()) };
            // A rollout that is turned on again must not begin with an old image.
            let record = RolloutRecord { target: None, ..RolloutRecord::of(&pool) };
            return self.store_record(&pool, &record, None).await.map(drop);
        };
        if let Some(time) = rollout.opening.as_ref().ok().and_then(|opening| opening.until) {
            // Timers stand still while a machine sleeps, and ignore changes of its clock.
            context.requeue_after(until(time, Timestamp::now()).min(Duration::from_secs(600)));
        }
        // Whether a newer image supersedes the target depends on objects that only this watches.
        shared.queues.slots.add(Key::default());

        let (target, change, pending) = match self.declaration(&context, pool, &rollout).await? {
            Declaration::Target(target, change) => (Some(target), Some(change), None),
            Declaration::Pending(verdict) => (None, None, Some(verdict)),
        };
        let now = Timestamp::now();
        let (record, status) = {
            let fleet = shared.fleet.lock();
            let Some((rollout, progress)) = fleet.rollout(&key.name) else { return Ok(()) };
            // The writes below carry the version of `pool`, so they fail if the fleet is ahead.
            let report = Report { fleet: &fleet, rollout, progress: *progress };
            let record =
                next_record(&fleet, rollout, target, annotation(&**pool, keys::RETRY), now);
            (record, report.status(pool, &report.verdict(pending), now))
        };
        if self.store_record(pool, &record, change.as_ref()).await? {
            announce(&context, pool, &record);
            return Ok(());
        }
        self.store_status(&context, pool, &status).await
    }
}

impl Pools {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self { shared, last_written: Mutex::default() }
    }

    async fn declaration(
        &self,
        context: &SyncContext,
        pool: &MachineConfigPool,
        rollout: &Rollout,
    ) -> anyhow::Result<Declaration> {
        let (changes, key) = (&self.shared.changes, &context.key);
        let config = self.shared.config_of(&key.name);
        let change =
            config.as_ref().and_then(|it| changes.cached(it, |declared| declared.change()));
        let Some((config, change)) = config.as_ref().zip(change) else {
            changes.forget(key);
            return Ok(Declaration::Pending(self.without_image(key, config.as_deref())));
        };
        let render = self.render_of(config, &change);
        let image = &change.image;
        if let Some(target) = rollout.record.target.as_ref().filter(|it| it.reference == *image) {
            changes.forget(key);
            let render = render.or(target.render.clone());
            return Ok(Declaration::Target(Target { render, ..target.clone() }, change));
        }
        if pool.spec.paused {
            changes.forget(key);
            let message = format!("Nodes do not get {image} while the pool is paused");
            return Ok(Declaration::Pending(Verdict::reconciling(PAUSED, message)));
        }
        Ok(match changes.confirm(context, config, &change).await? {
            Confirmation::Waiting => {
                let message = format!("Nodes get {image} once no edit has come for 5 s");
                Declaration::Pending(Verdict::reconciling(WAITING_FOR_IMAGE, message))
            }
            Confirmation::Failing(error) => {
                Declaration::Pending(Verdict::reconciling(error.reason, error.message))
            }
            Confirmation::Given(manifests) => {
                // A confirmation is good for one attempt, so do not spend it on a stale pool.
                if changes.pools.last_good(key).and_then(|it| it.resource_version())
                    != pool.resource_version()
                {
                    return Err(Requeue.into());
                }
                Declaration::Target(Target { reference: image.clone(), manifests, render }, change)
            }
        })
    }

    /// The render that an image was built from. A pin may have outlived its build.
    fn render_of(&self, config: &MachineOSConfig, change: &FinishedChange) -> Option<String> {
        let changes = &self.shared.changes;
        let is_of_image =
            |image: Option<&str>| image.map(digest_of) == Some(digest_of(&change.image));
        let current = changes.cached(config, |declared| {
            let build = declared.build.filter(|build| is_of_image(build.image()))?;
            Some(build.spec.machine_config.name.clone())
        });
        current.or_else(|| {
            let build = changes.builds.list().into_iter().find(|build| {
                build.spec.machine_os_config.name == config.name_any() && is_of_image(build.image())
            });
            Some(build?.spec.machine_config.name.clone())
        })
    }

    fn without_image(&self, pool: &Key, config: Option<&MachineOSConfig>) -> Verdict {
        let Some(config) = config else {
            return Verdict::reconciling(WAITING_FOR_IMAGE, "The pool has no MachineOSConfig");
        };
        let policy = self.shared.changes.policies.last_good(pool);
        let (refusal, awaited) = match policy.as_deref().filter(|it| it.spec.pin.is_some()) {
            Some(policy) => (
                policy.pin_condition().filter(|it| it.status == "False"),
                "The pin is being checked",
            ),
            None => {
                let status = config.status.as_ref();
                let stalled = status.and_then(|it| conditions::find(&it.conditions, STALLED));
                // A config that waits for its pool's render is about to hear that it has come.
                let stalled = stalled.filter(|it| {
                    it.status == "True"
                        && it.observed_generation == config.metadata.generation
                        && it.reason != "PoolDegraded"
                });
                (stalled, "The pool's image is being built")
            }
        };
        match refusal {
            Some(refusal) => Verdict::stalled("ImageUnavailable", &refusal.message),
            None => Verdict::reconciling(WAITING_FOR_IMAGE, awaited),
        }
    }

    /// Returns whether the record had to be written. Its event then wakes the pool again.
    async fn store_record(
        &self,
        pool: &MachineConfigPool,
        record: &RolloutRecord,
        change: Option<&FinishedChange>,
    ) -> anyhow::Result<bool> {
        let old = RolloutRecord::of(pool);
        if *record == old {
            return Ok(false);
        }
        let mut annotations = json!({keys::ROLLOUT: json!(record).to_string()});
        if let Some(change) = change {
            let earlier = annotation(pool, keys::HANDED_OVER).unwrap_or_default();
            let images = handed_over::after(earlier.split_whitespace().collect(), change);
            annotations[keys::HANDED_OVER] = images.into();
        }
        let version = pool.resource_version();
        let patch = json!({"metadata": {"resourceVersion": version, "annotations": annotations}});
        let (writer, key) = (&self.shared.writer, Key::of(pool));
        let written = writer.patch::<MachineConfigPool>(&key, Patch::Merge(&patch)).await?;
        self.shared.changes.pools.wait_for_version(&written.metadata).await;
        Ok(true)
    }

    async fn store_status(
        &self,
        context: &SyncContext,
        pool: &MachineConfigPool,
        status: &MachineConfigPoolStatus,
    ) -> anyhow::Result<()> {
        // The render controller has yet to see the rollout, and to make way for this controller.
        let Some(old) = pool.status.as_ref().filter(|_| pool.has_rollout_status()) else {
            return Ok(());
        };
        if old == status {
            return Ok(());
        }
        let headlines = |status: &MachineConfigPoolStatus| {
            let conditions = status.conditions.iter();
            Vec::from_iter(
                conditions.map(|it| [&it.type_, &it.status, &it.reason].map(String::clone)),
            )
        };
        let last = self.last_written.lock().get(&context.key).copied();
        let wait = last.map(|last| STATUS_INTERVAL.saturating_sub(last.elapsed()));
        if let Some(wait) = wait.filter(|it| !it.is_zero() && headlines(old) == headlines(status)) {
            context.requeue_after(wait);
            return Ok(());
        }
        let mut fields = json!(status);
        // Counts of 0 are written too, since a missing one reads the same here but not in kubectl.
        fields["configuration"] =
            difference(&json!(old.configuration), &json!(status.configuration));
        if let Value::Object(fields) = &mut fields {
            fields.remove("observedGeneration");
        }
        let patch =
            json!({"metadata": {"resourceVersion": pool.resource_version()}, "status": fields});
        let writer = &self.shared.writer;
        let written =
            writer.patch_status::<MachineConfigPool>(&context.key, Patch::Merge(&patch)).await?;
        self.last_written.lock().insert(context.key.clone(), Instant::now());
        let left_alone = conditions::find(&status.conditions, NODES_LEFT_ALONE);
        if let Some(condition) = left_alone.filter(|_| pool.condition(NODES_LEFT_ALONE).is_none()) {
            context.recorder.warning(pool, NODES_LEFT_ALONE, &condition.message);
        }
        self.shared.changes.pools.wait_for_version(&written.metadata).await;
        Ok(())
    }
}

fn announce(context: &SyncContext, pool: &MachineConfigPool, record: &RolloutRecord) {
    let (old, events) = (RolloutRecord::of(pool), &context.recorder);
    for bad in record.bad.iter().filter(|bad| old.find_bad(&bad.image).is_none()) {
        let (image, node, cause) = (&bad.image.reference, &bad.node, &bad.cause.message);
        events.warning(pool, "BadImage", format!("{image} failed on Node {node}: {cause}"));
    }
    let reference = |image: &Option<Target>| image.as_ref().map(|it| it.reference.clone());
    for (reason, old, new) in [
        ("RolloutCompleted", &old.last_good, &record.last_good),
        ("RolloutStarted", &old.target, &record.target),
    ] {
        if let Some(image) = reference(new).filter(|_| reference(old) != reference(new)) {
            events.normal(pool, reason, image);
        }
    }
}
