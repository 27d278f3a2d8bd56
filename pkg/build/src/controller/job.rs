//! Starts a build's Job and follows it.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Event;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ListParams, PropagationPolicy};
use kube::core::ObjectMeta;
use kube::{Api, ResourceExt};
use machinist_api::os_build::{BuildState, MachineOSBuild};
use machinist_image::{Digest, Reference};
use machinist_runtime::Requeue;
use serde_json::json;

use super::caches::ConfigMap;
use super::pass::{Pass, annotate};
use super::run::{Checked, Run, note};
use crate::access::Access;
use crate::job::{self, ATTEMPTS, Blueprint, InputKind, progress};
use crate::names::{self, annotation, is_owned_by, is_terminating};
use crate::objects::{Job, Pod, Secret};
use crate::report::{Problem, Progress};
use crate::state::News;

/// The pauses between looks at the events of a Job that has no pod.
const FIRST_LOOK: Duration = Duration::from_secs(3);
const RAREST_LOOK: Duration = Duration::from_secs(60);

impl Pass<'_> {
    /// The news from a build's Job. `None` if it has none, or if that has succeeded.
    pub(super) async fn follow_job(
        &mut self,
        run: &mut Run<'_>,
        checked: &Checked,
    ) -> anyhow::Result<Option<News>> {
        let recorded = annotation(&*run.build, names::JOB_UID).map(str::to_owned);
        let is_ours = |job: &Arc<Job>| match &recorded {
            Some(_) => job.metadata.uid == recorded,
            None => is_owned_by(&**job, &*run.build),
        };
        let mut job = self.cached_job(&run.build).filter(is_ours);
        if job.is_none() && recorded.is_some() {
            job = self.stored_job(&run.build).await?.filter(is_ours);
        }
        let Some(job) = job else { return Ok(recorded.map(|_| News::Interrupted)) };
        self.claim(run, job.clone()).await?;

        let pods = self.pods(&job);
        let pods: Vec<_> = pods.iter().map(Arc::as_ref).collect();
        let news = match progress::state(&job) {
            BuildState::Succeeded => return Ok(None),
            BuildState::Interrupted => return Ok(Some(News::Interrupted)),
            BuildState::Failed => return Ok(Some(News::Failed { cause: self.cause(&job).await? })),
            BuildState::Prepared => News::Prepared,
            BuildState::Building => News::Building,
        };
        self.note_retries(run, &job, &pods);

        // Rotated credentials reach the Job's next attempt, and its push.
        let provisional = annotation(&*job, names::PROVISIONAL_IMAGE).and_then(|i| i.parse().ok());
        if let (Some(provisional), Ok(access)) = (provisional, self.access(&run.inputs.config)) {
            self.write_inputs(run, checked, &access, &provisional).await?;
        }
        let holdup = match job.status.active + job.status.succeeded {
            0 if pods.is_empty() => self.pod_refusal(&job).await,
            _ => progress::holdup(&pods),
        };
        if let Some(holdup) = holdup {
            return Ok(run.blocked(Problem::new("JobNotStarting", holdup), news));
        }
        let activity = match job.status.failed {
            0 if pods.is_empty() && job.status.active + job.status.succeeded == 0 => {
                "has no pod yet".to_owned()
            }
            0 => "is running".to_owned(),
            failed => format!("is on attempt {} of {ATTEMPTS}", failed + 1),
        };
        run.progress = Some(Progress::Building(format!("Job {} {activity}", job.name_any())));
        Ok(Some(news))
    }

    pub(super) async fn start_job(
        &mut self,
        run: &mut Run<'_>,
        checked: &Checked,
        access: &Access,
        provisional: &Reference,
    ) -> anyhow::Result<()> {
        let shared = self.shared;
        match self.stored_job(&run.build).await? {
            Some(job) if is_owned_by(&*job, &*run.build) => return self.claim(run, job).await,
            // That of an earlier build of this name. Its going wakes us.
            Some(job) => return self.delete_job(&run.build, &job).await,
            None => self.confirm().await?,
        }
        // In a stale cache a build may seem new whose Job has come and gone.
        let stored =
            shared.writer.get::<MachineOSBuild>(&machinist_runtime::Key::of(&*run.build)).await?;
        if stored.and_then(|build| build.resource_version()) != run.build.resource_version() {
            return Err(Requeue.into());
        }

        let mut extras = Vec::new();
        for extra in job::extras(&run.inputs.pool.name_any()) {
            let key = shared.key(&extra.name);
            let exists = match extra.kind {
                InputKind::Secret => shared.caches.secrets.last_good(&key).is_some(),
                InputKind::ConfigMap => shared.writer.get::<ConfigMap>(&key).await?.is_some(),
            };
            extras.extend(exists.then_some(extra));
        }
        // The inputs come first, since a pod that finds one missing waits before it looks again.
        self.write_inputs(run, checked, access, provisional).await?;
        let blueprint = blueprint(&shared.namespace, run, checked, access, provisional);
        let manifest = blueprint.job(&shared.options.job, &checked.tags.result, &extras);
        let written = shared.writer.create::<Job>(&manifest).await?;
        self.expect(&shared.caches.jobs, &written.metadata);

        let job = Arc::new(written.decode::<Job>()?);
        let reasons: Vec<_> =
            run.inputs.recipe.job_reasons().iter().map(ToString::to_string).collect();
        let note = format!("Created Job {} for {}", job.name_any(), reasons.join(", "));
        shared.events.normal(&*run.build, "JobCreated", note);
        self.claim(run, job).await
    }

    /// Its pods go first, so that none of them pushes afterwards.
    pub(super) async fn delete_job(&self, build: &MachineOSBuild, job: &Job) -> anyhow::Result<()> {
        let writer = &self.shared.writer;
        if !is_terminating(job)
            && writer.delete::<Job>(&job.metadata, PropagationPolicy::Foreground).await?
        {
            self.shared.events.normal(
                build,
                "JobDeleted",
                format!("Deleted Job {}", job.name_any()),
            );
        }
        Ok(())
    }

    pub(super) fn pushed_digest(&self, job: &Job) -> Option<Digest> {
        progress::pushed_digest(&self.pods(job).iter().map(Arc::as_ref).collect::<Vec<_>>())
    }

    /// The metadata of one of a Job's inputs, if it is cached.
    pub(super) fn cached_input(&self, kind: InputKind, name: &str) -> Option<ObjectMeta> {
        let (caches, key) = (&self.shared.caches, self.shared.key(name));
        match kind {
            InputKind::ConfigMap => caches.config_maps.last_good(&key).map(|o| o.metadata.clone()),
            InputKind::Secret => caches.secrets.last_good(&key).map(|o| o.metadata.clone()),
        }
    }

    fn pods(&self, job: &Job) -> Vec<Arc<Pod>> {
        self.shared.caches.pods_by_owner.get(&job.uid().unwrap_or_default())
    }

    async fn stored_job(&self, build: &MachineOSBuild) -> kube::Result<Option<Arc<Job>>> {
        Ok(self.shared.writer.get(&self.job_key(build)).await?.map(Arc::new))
    }

    /// Records that this is the build's one Job, so that its absence will mean interruption.
    async fn claim(&mut self, run: &mut Run<'_>, job: Arc<Job>) -> anyhow::Result<()> {
        if annotation(&*run.build, names::JOB_UID).is_none() {
            let patch = annotate(json!({names::JOB_UID: job.metadata.uid}));
            run.build = self.patch_build(&run.build, patch).await?;
        }
        run.job = Some(job);
        Ok(())
    }

    /// Asks the server for the pods, since the conditions cannot be amended if the cache is behind.
    async fn cause(&self, job: &Job) -> kube::Result<String> {
        let build = job.labels().get(names::BUILD).map_or("", String::as_str);
        let selector = ListParams::default().labels(&format!("{}={build}", names::BUILD));
        let pods = Api::<Pod>::namespaced(self.shared.client.clone(), &self.shared.namespace);
        let pods = pods.list(&selector).await?.items;
        let pods: Vec<_> = pods.iter().filter(|pod| is_owned_by(*pod, job)).collect();
        Ok(progress::failure(job, &pods))
    }

    /// Why a Job has no pod. Only its events tell, and nothing that we watch changes with them.
    async fn pod_refusal(&self, job: &Job) -> Option<String> {
        // The older the Job, the rarer the Job controller's own tries.
        let age = Timestamp::now().duration_since(job.creation_timestamp()?.0).unsigned_abs();
        self.shared.queue.add_after(self.key.clone(), age.clamp(FIRST_LOOK, RAREST_LOOK));

        let fields = format!("involvedObject.uid={},reason=FailedCreate", job.uid()?);
        let events = Api::<Event>::namespaced(self.shared.client.clone(), &self.shared.namespace);
        let events = events.list(&ListParams::default().fields(&fields)).await;
        let events =
            events.inspect_err(|error| tracing::warn!(%error, "cannot list a Job's events"));
        progress::refusal(&events.ok()?.items)
    }

    fn note_retries(&mut self, run: &Run<'_>, job: &Job, pods: &[&Pod]) {
        let (uid, failed) = (job.uid().unwrap_or_default(), job.status.failed);
        // What failed before this process first saw the Job was its predecessor's to report.
        let before = self.memory.failed_attempts.replace((uid.clone(), failed));
        let Some((_, before)) = before.filter(|(job, before)| *job == uid && failed > *before)
        else {
            return;
        };
        let retries = &self.shared.metrics.retries;
        retries.with_label_values(&[run.inputs.pool.name_any()]).inc_by((failed - before).into());
        let cause = progress::last_failure(pods).unwrap_or_default();
        let message = format!("Attempt {failed} of {ATTEMPTS} failed. {cause}");
        self.shared.events.warning(&*run.build, "JobRetrying", note(&message));
    }

    async fn write_inputs(
        &mut self,
        run: &Run<'_>,
        checked: &Checked,
        access: &Access,
        provisional: &Reference,
    ) -> anyhow::Result<()> {
        let shared = self.shared;
        let blueprint = blueprint(&shared.namespace, run, checked, access, provisional);
        for input in blueprint.inputs(run.job.as_deref()) {
            let annotations =
                self.cached_input(input.kind, &input.name).and_then(|m| m.annotations);
            if annotations
                .is_some_and(|all| all.get(names::CONTENT_HASH) == Some(&input.content_hash))
            {
                continue;
            }
            match input.kind {
                InputKind::ConfigMap => {
                    let written = shared.writer.apply::<ConfigMap>(&input.manifest).await?;
                    self.expect(&shared.caches.config_maps, &written.metadata);
                }
                InputKind::Secret => {
                    let written = shared.writer.apply::<Secret>(&input.manifest).await?;
                    self.expect(&shared.caches.secrets, &written.metadata);
                }
            }
        }
        Ok(())
    }
}

fn blueprint<'a>(
    namespace: &'a str,
    run: &'a Run<'_>,
    checked: &'a Checked,
    access: &'a Access,
    provisional: &'a Reference,
) -> Blueprint<'a> {
    Blueprint {
        build: &run.build,
        namespace,
        pool: &run.inputs.config.spec.machine_config_pool.name,
        recipe: &run.inputs.recipe,
        steps: &checked.steps,
        provisional,
        access,
        pull_settings: job::pull_settings(&run.inputs.render.spec),
    }
}
