//! Reads and writes a build's Job and its inputs.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Event;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use machinist_api::keys;
use machinist_api::meta::is_owned_by;
use machinist_api::os_build::MachineOSBuild;
use machinist_osconfig::build_names;
use machinist_runtime::{ApiErrorExt, Key, Requeue};
use serde_json::{Value, json};

use super::Executor;
use super::report::event_note;
use crate::controller::Builds;
use crate::job::{self, ATTEMPTS, Blueprint, Confinement, Input, InputKind, progress};
use crate::objects::{Job, Node, Pod, Secret};
use crate::snapshot::JobObjects;
use crate::state::BuildRecord;
use crate::watches::ConfigMap;

/// How many of the nodes that a Job may run on are asked for the size of their disks.
const NODE_SAMPLE: u32 = 50;

impl Executor<'_> {
    fn job_objects(&mut self, build: &MachineOSBuild) -> &mut JobObjects {
        self.snapshot.jobs.entry(build.name_any()).or_default()
    }

    pub(super) async fn read_job(&mut self, build: &MachineOSBuild) -> kube::Result<()> {
        let Builds { caches, client, writer, .. } = self.builds;
        let job = writer.get::<Job>(&caches.key(&build_names::job(&build.name_any()))).await?;
        let (mut pods, mut pod_refusal) = (Vec::new(), None);
        if let Some(job) = &job {
            let label = format!("{}={}", keys::BUILD, build_names::label_value(&build.name_any()));
            let api = Api::<Pod>::namespaced(client.clone(), &caches.namespace);
            let listed = api.list(&ListParams::default().labels(&label)).await?;
            pods.extend(listed.into_iter().filter(|pod| is_owned_by(pod, job)).map(Arc::new));
        }
        if pods.is_empty()
            && let Some(uid) = job.as_ref().and_then(Job::uid)
        {
            let fields = format!("involvedObject.uid={uid},reason=FailedCreate");
            let api = Api::<Event>::namespaced(client.clone(), &caches.namespace);
            match api.list(&ListParams::default().fields(&fields)).await {
                Ok(events) => pod_refusal = progress::refusal(&events.items),
                Err(error) => tracing::warn!(%error, "cannot list a Job's events"),
            }
        }
        let objects = self.job_objects(build);
        let inputs = std::mem::take(&mut objects.inputs);
        *objects = JobObjects { job: job.map(Arc::new), pods, inputs, is_live: true, pod_refusal };
        Ok(())
    }

    pub(super) async fn write_job_input(
        &mut self,
        build: &MachineOSBuild,
        input: Input,
    ) -> kube::Result<()> {
        let Builds { caches, writer, .. } = self.builds;
        let written = match input.kind {
            InputKind::ConfigMap => writer.apply::<ConfigMap>(&input.manifest).await?,
            InputKind::Secret => writer.apply::<Secret>(&input.manifest).await?,
        };
        match input.kind {
            InputKind::ConfigMap => self.expect(&caches.config_maps, &written.metadata),
            InputKind::Secret => self.expect(&caches.secrets, &written.metadata),
        }
        let inputs = &mut self.job_objects(build).inputs;
        inputs.retain(|(_, other)| other.name != written.metadata.name);
        inputs.push((input.kind, written.metadata));
        Ok(())
    }

    pub(super) async fn create_job(&mut self, blueprint: &Blueprint) -> anyhow::Result<()> {
        let (Builds { caches, client, writer, events, options, .. }, build) =
            (self.builds, &*blueprint.build);
        // Check with the server: in a stale cache, a build whose Job is gone may still look new.
        let stored = writer.get::<MachineOSBuild>(&Key::of(build)).await?;
        if stored.and_then(|build| build.resource_version()) != build.resource_version() {
            return Err(Requeue.into());
        }
        let mut extras = Vec::new();
        for extra in job::extras(&blueprint.pool) {
            let key = caches.key(&extra.name);
            let exists = match extra.kind {
                InputKind::Secret => caches.secrets.last_good(&key).is_some(),
                InputKind::ConfigMap => writer.get::<ConfigMap>(&key).await?.is_some(),
            };
            extras.extend(exists.then_some(extra));
        }
        // The cache holds only the nodes' metadata.
        let labels = blueprint.node_selector(&options.job).into_iter();
        let labels = Vec::from_iter(labels.map(|(key, value)| format!("{key}={value}"))).join(",");
        let sample = ListParams::default().labels(&labels).limit(NODE_SAMPLE);
        let nodes = Api::<Node>::all(client.clone()).list(&sample).await?.items;
        let mut manifest = blueprint.job(&options.job, &extras, &nodes, Confinement::Unconfined);
        if !self.admits_pod_of(&manifest).await? {
            manifest = blueprint.job(&options.job, &extras, &nodes, Confinement::NodeDefault);
        }
        let written = writer.create::<Job>(&manifest).await?;
        self.expect(&caches.jobs, &written.metadata);
        let job = written.decode::<Job>()?;
        let reason = BuildRecord::of(build).unwrap_or_default().job_reason;
        events.normal(
            build,
            "JobCreated",
            event_note(&format!("Created Job {} for {reason}", job.name_any())),
        );
        self.job_objects(build).job = Some(Arc::new(job));
        Ok(())
    }

    /// Whether admission accepts the Job's pod. This needs a dry run, since a namespace's labels
    /// show neither the cluster's default Pod Security level nor other admission policies.
    async fn admits_pod_of(&self, job: &Value) -> kube::Result<bool> {
        let mut pod = job["spec"]["template"].clone();
        pod["metadata"]["generateName"] = json!("build-");
        pod["metadata"]["namespace"] = job["metadata"]["namespace"].clone();
        match self.builds.writer.dry_run_create::<Pod>(&pod).await {
            Err(error) if error.is_permanent() => {
                tracing::info!(cause = error.message(), "the Job's pod cannot be unconfined");
                Ok(false)
            }
            outcome => outcome.map(|_| true),
        }
    }

    pub(super) fn note_attempts(&mut self, build: &MachineOSBuild, job: &Job, cause: &str) {
        let (uid, failed) = (job.uid().unwrap_or_default(), job.status.failed);
        // Report only new failures. The previous leader reported the earlier ones.
        let before = self.snapshot.notes.failed_attempts.replace((uid.clone(), failed));
        if let Some((_, before)) = before.filter(|(job, before)| *job == uid && failed > *before) {
            self.builds
                .metrics
                .retries
                .with_label_values(&[self.pool_name()])
                .inc_by((failed - before).into());
            let note = format!("Attempt {failed} of {ATTEMPTS} failed: {cause}");
            self.builds.events.warning(build, "JobRetrying", event_note(&note));
        }
    }
}
