//! Performs actions against the API server, and keeps the snapshot current with them.

mod job;
mod report;

use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use kube::api::{Patch, PatchParams, PropagationPolicy};
use kube::core::ObjectMeta;
use kube::{Api, Resource, ResourceExt};
use machinist_api::keys;
use machinist_api::machineconfiguration::{ControllerConfig, MachineConfigPool};
use machinist_api::meta::annotation;
use machinist_api::os_build::{MachineOSBuild, MachineOSConfig};
use machinist_api::policy::MachineOSPolicy;
use machinist_osconfig::build_names;
use machinist_runtime::{ApiErrorExt, Informer, Key, Object, Requeue, Written};
use serde_json::{Value, json};
use tokio::time::Instant;

pub(crate) use self::report::OtherConditions;
use self::report::event_note;
use crate::controller::{Builds, ConfigState};
use crate::decide::{Action, wanted_poll};
use crate::job::InputKind;
use crate::objects::{Job, Secret};
use crate::snapshot::Snapshot;
use crate::state::{Annotations, OBSOLETE_FINALIZER};
use crate::transition::{self, BuildTransition};
use crate::watches::ConfigMap;

/// Waits until a cache shows a write.
type CacheWait = Box<dyn FnOnce() -> BoxFuture<'static, bool> + Send + Sync>;

/// Does the reads and writes of one sync.
pub(crate) struct Executor<'a> {
    builds: &'a Builds,
    key: &'a Key,
    pub(crate) snapshot: Snapshot,
    pub(crate) state: ConfigState,
    has_fresh_inputs: bool,
    cache_waits: Vec<CacheWait>,
}

fn generation(object: Option<&impl Resource>) -> Option<(&Option<String>, Option<i64>)> {
    object.map(|object| (&object.meta().uid, object.meta().generation))
}

impl<'a> Executor<'a> {
    pub(crate) fn new(
        builds: &'a Builds,
        key: &'a Key,
        snapshot: Snapshot,
        state: ConfigState,
    ) -> Self {
        Self { builds, key, snapshot, state, has_fresh_inputs: false, cache_waits: Vec::new() }
    }

    /// Lets the caches catch up with this sync's writes, so that the next does not repeat them.
    pub(crate) async fn finish(self) -> (Snapshot, ConfigState) {
        join_all(Vec::from_iter(self.cache_waits.into_iter().map(|wait| wait()))).await;
        (self.snapshot, self.state)
    }

    /// Keeps the base's tag polled for as long as the config needs that, and notes the last answer.
    pub(crate) fn poll_base(&mut self) {
        let wanted = wanted_poll(&self.snapshot);
        self.snapshot.base_answer = self.builds.base_polls.subscribe(self.key, wanted);
    }

    pub(crate) async fn execute(&mut self, action: Action) -> anyhow::Result<()> {
        if action.needs_fresh_inputs() {
            self.check_inputs().await?;
        }
        let Builds { writer, events, .. } = self.builds;
        match action {
            Action::RecordBase(record) => {
                let Some(config) = self.snapshot.config.clone() else { return Ok(()) };
                let mut annotations = record.annotations();
                if annotation(&*config, keys::REBUILD) == Some("") {
                    annotations.insert(keys::REBUILD, None);
                }
                let before = self.snapshot.base_record(&config);
                self.annotate_config(annotations).await?;
                if before.rebuild != record.rebuild {
                    events.normal(&*config, "RebuildRequested", "The image will be built anew");
                } else if before.image == record.image
                    && !before.digest.is_empty()
                    && before.digest != record.digest
                {
                    let note = format!("Following {} to {}", record.image, record.digest);
                    events.normal(&*config, "BaseUpdated", note);
                }
            }
            Action::AnnotateConfig(annotations) => self.annotate_config(annotations).await?,
            Action::CreateBuild(build) => {
                let written = writer.create::<MachineOSBuild>(&json!(build)).await?;
                let build = self.note_build(&written)?;
                let note = format!("Building {}", build.spec.machine_config.name);
                events.normal(&*build, "BuildStarted", note);
            }
            Action::AnnotateBuild(build, annotations) => {
                let patch = json!({"metadata": {"annotations": annotations}});
                self.note_build(&self.patch(&*build, patch).await?)?;
            }
            Action::Transition(build, transition) => self.transition(&build, &transition).await?,
            Action::DeleteBuild(build, why) => {
                if writer
                    .delete::<MachineOSBuild>(&build.metadata, PropagationPolicy::Background)
                    .await?
                {
                    events.normal(&*build, "BuildDeleted", format!("Deleted because {why}"));
                }
                self.snapshot.builds.retain(|other| other.metadata.uid != build.metadata.uid);
            }
            Action::RemoveObsoleteFinalizer(build) => {
                writer.remove_finalizer(&*build, OBSOLETE_FINALIZER).await?;
            }
            Action::ProbeDigestForm(build) => self.probe_digest_form(&build).await?,
            Action::RunTask(task) => {
                let (key, images) = (task.key(), self.builds.images.clone());
                if self.state.tasks.poll(&key).is_none() {
                    let task = Arc::new((task, images));
                    self.state.tasks.start(key, move || {
                        let task = task.clone();
                        async move { task.0.attempt(&task.1).await }.boxed()
                    });
                }
            }
            Action::ConfirmImage { build, .. } => self.note_image_confirmed(&build),
            Action::ReadJob(build) => self.read_job(&build).await?,
            Action::WriteJobInput(build, input) => self.write_job_input(&build, input).await?,
            Action::CreateJob(blueprint) => self.create_job(&blueprint).await?,
            Action::NoteAttempts { build, job, cause } => self.note_attempts(&build, &job, &cause),
            Action::DeleteJob(build, job) => {
                // Delete its pods first, so that none of them pushes afterwards.
                if writer.delete::<Job>(&job.metadata, PropagationPolicy::Foreground).await? {
                    events.normal(&*build, "JobDeleted", format!("Deleted Job {}", job.name_any()));
                }
            }
            Action::DeleteJobInput(kind, input) => {
                let policy = PropagationPolicy::Background;
                match kind {
                    InputKind::ConfigMap => writer.delete::<ConfigMap>(&input, policy).await?,
                    InputKind::Secret => writer.delete::<Secret>(&input, policy).await?,
                };
            }
            Action::WarnOfScratch(build, cause) => {
                let note =
                    format!("Its Job's scratch images are left for `machinist prune`: {cause}");
                events.warning(&*build, "PruneFailed", event_note(&note));
            }
        }
        Ok(())
    }

    /// Checks with the server, once in a sync, that the snapshot's inputs are the latest.
    async fn check_inputs(&mut self) -> anyhow::Result<()> {
        if self.has_fresh_inputs {
            return Ok(());
        }
        let (writer, ours) = (&self.builds.writer, &self.snapshot);
        let pool =
            ours.config.as_ref().map_or(&self.key.name, |it| &it.spec.machine_config_pool.name);
        let (pool, cluster) = (Key::cluster(pool), Key::cluster(ControllerConfig::NAME));
        let (config, pool, policy, cluster) = tokio::try_join!(
            writer.get::<MachineOSConfig>(self.key),
            writer.get::<MachineConfigPool>(&pool),
            writer.get::<MachineOSPolicy>(&pool),
            writer.get::<ControllerConfig>(&cluster),
        )?;
        self.has_fresh_inputs = config.and_then(|config| config.resource_version())
            == ours.config.as_ref().and_then(|config| config.resource_version())
            && generation(pool.as_ref()) == generation(ours.pool.as_deref())
            && generation(policy.as_ref()) == generation(ours.policy.as_deref())
            && generation(cluster.as_ref()) == generation(ours.cluster.as_deref());
        if self.has_fresh_inputs { Ok(()) } else { Err(Requeue.into()) }
    }

    /// Makes [`finish`](Self::finish) wait until `cache` shows a write.
    fn expect<K: Object>(&mut self, cache: &Informer<K>, written: &ObjectMeta) {
        let (cache, written) = (cache.clone(), written.clone());
        self.cache_waits
            .push(Box::new(|| async move { cache.wait_for_version(&written).await }.boxed()));
    }

    /// Merges `patch` into an object or its status, unless the object has changed since it was seen.
    async fn patch<K: Resource<DynamicType = ()>>(
        &self,
        seen: &K,
        mut patch: Value,
    ) -> kube::Result<Written> {
        patch["metadata"]["resourceVersion"] = json!(seen.meta().resource_version);
        let (writer, key) = (&self.builds.writer, Key::of(seen));
        match patch.get("status") {
            Some(_) => writer.patch_status::<K>(&key, Patch::Merge(&patch)).await,
            None => writer.patch::<K>(&key, Patch::Merge(&patch)).await,
        }
    }

    async fn patch_config(&mut self, config: &MachineOSConfig, patch: Value) -> anyhow::Result<()> {
        let written = self.patch(config, patch).await?;
        self.expect(&self.builds.caches.configs, &written.metadata);
        self.snapshot.config = Some(Arc::new(written.decode()?));
        Ok(())
    }

    async fn annotate_config(&mut self, annotations: Annotations) -> anyhow::Result<()> {
        let Some(config) = self.snapshot.config.clone() else { return Ok(()) };
        self.patch_config(&config, json!({"metadata": {"annotations": annotations}})).await?;
        if let (Some(before), Some(Some(after))) =
            (annotation(&*config, keys::CURRENT_BUILD), annotations.get(keys::CURRENT_BUILD))
        {
            self.announce_build_change(before, after);
        }
        Ok(())
    }

    fn note_build(&mut self, written: &Written) -> anyhow::Result<Arc<MachineOSBuild>> {
        let build = Arc::new(written.decode::<MachineOSBuild>()?);
        self.snapshot.builds.retain(|other| other.metadata.name != build.metadata.name);
        self.snapshot.builds.push(build.clone());
        // An earlier build of this name may have left a Job.
        let (caches, name) = (&self.builds.caches, build.name_any());
        self.snapshot.jobs.entry(name).or_insert_with_key(|name| caches.job_objects(name));
        self.expect(&caches.builds, &written.metadata);
        Ok(build)
    }

    fn note_image_confirmed(&mut self, build: &MachineOSBuild) {
        self.snapshot.notes.confirmed_build = build.uid();
        self.snapshot.notes.is_check_due = false;
        self.state.last_check = Instant::now();
    }

    async fn transition(
        &mut self,
        build: &MachineOSBuild,
        transition: &BuildTransition,
    ) -> anyhow::Result<()> {
        let job = self.snapshot.job(build).cloned();
        let Some(status) =
            transition::advance(build, transition, job.as_deref(), self.snapshot.now)
        else {
            return Ok(());
        };
        let updated = self.note_build(&self.patch(build, json!({"status": status})).await?)?;
        if matches!(transition, BuildTransition::Built { .. }) {
            self.note_image_confirmed(&updated);
        }
        if build.state() != updated.state() {
            self.announce_transition(build, &updated, transition, job.as_deref());
        }
        Ok(())
    }

    /// OpenShift's CRD accepts a tag in some repositories, yet refuses a digest there. A dry run
    /// detects that before any work is done.
    async fn probe_digest_form(&mut self, build: &MachineOSBuild) -> kube::Result<()> {
        let repository = build_names::repository(&build.spec.rendered_image_push_spec);
        let image = format!("{repository}@sha256:{:064}", 0);
        let patch = Patch::Merge(json!({"status": {"digestedImagePushSpec": image}}));
        let (api, params) =
            (Api::<MachineOSBuild>::all(self.builds.client.clone()), PatchParams::default());
        let refusal = match api.patch_status(&build.name_any(), &params.dry_run(), &patch).await {
            Err(error) if error.code() == Some(422) => Some(format!(
                "spec.renderedImagePushSpec: this cluster's MachineOSBuild CRD cannot hold \
                 {repository} with a digest; OpenShift's allows two path segments at most: {}",
                error.message()
            )),
            outcome => outcome.map(|_| None)?,
        };
        self.snapshot.notes.digest_form = Some((repository.to_owned(), refusal));
        Ok(())
    }
}
