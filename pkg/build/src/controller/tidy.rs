//! Deletes builds that are no longer wanted, and clears up after finished and deleted ones.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::PropagationPolicy;
use kube::{Resource, ResourceExt};
use machinist_api::os_build::{MachineOSBuild, MachineOSConfig};
use machinist_image::Reference;
use machinist_runtime::ApiErrorExt;
use serde_json::json;

use super::caches::ConfigMap;
use super::pass::{Pass, annotate};
use super::prune::{Chore, Pruned, Removal};
use crate::access::Login;
use crate::assemble::Tags;
use crate::foundation::Record;
use crate::job::{self, InputKind};
use crate::names::{self, annotation, is_owned_by, is_terminating};
use crate::objects::Secret;
use crate::plan;
use crate::retention::{self, Fate, owns_image, retired_images};
use machinist_runtime::TaskStatus as Status;

impl Pass<'_> {
    pub(super) async fn tidy(&mut self) -> anyhow::Result<()> {
        let (shared, builds, config) = (self.shared, self.builds.clone(), self.config.clone());
        let (target, limit) = (self.target.as_deref(), shared.options.history_limit);
        let usage = || shared.caches.usage();
        for (build, why) in retention::unwanted(&builds, config.as_deref(), target, limit, usage) {
            self.delete_build(build, why).await?;
        }
        for build in self.builds.clone() {
            if is_terminating(&*build) {
                self.release(&build).await?;
            } else if build.image().is_some() {
                self.clear_job(&build).await?;
            }
        }
        match self.live_config() {
            Some(config) => self.prune_retired(&config).await,
            None => Ok(()),
        }
    }

    /// The Job goes last, since it is what shows that there is still something to clear.
    async fn clear_job(&mut self, build: &MachineOSBuild) -> anyhow::Result<()> {
        let job = self.cached_job(build).filter(|job| is_owned_by(&**job, build));
        let Some(job) = job.filter(|job| !is_terminating(&**job)) else {
            // A deposed leader's write of an input can land after the Job has gone.
            return self.delete_inputs(build).await;
        };
        if let Ok(tags) = Tags::of(build) {
            let since = build.status.as_ref().and_then(|status| status.build_end.clone());
            let removal = Removal { scratch: true, tags: Some(tags), ..Default::default() };
            let Some(pruned) = self.chore(build, "scratch", removal, since) else { return Ok(()) };
            self.warn_of(build, &pruned);
        }
        self.delete_inputs(build).await?;
        self.delete_job(build, &job).await
    }

    /// Lets a deleted build go, once its Job and its images have gone.
    async fn release(&mut self, build: &MachineOSBuild) -> anyhow::Result<()> {
        let mut finalizers = build.finalizers().to_vec();
        finalizers.retain(|finalizer| finalizer != names::FINALIZER);
        if finalizers.len() == build.finalizers().len() {
            return Ok(());
        }
        if let Some(job) = self.cached_job(build).filter(|job| is_owned_by(&**job, build)) {
            return self.delete_job(build, &job).await;
        }
        self.delete_inputs(build).await?;

        self.bequeath_record(build).await?;

        // Without a record it has pushed nothing.
        if let (Some(_), Ok(tags)) = (Record::of(build), Tags::of(build)) {
            // A build that did not succeed may still have pushed, just before it was stopped.
            let image = build.image().map_or(Some(tags.image.clone()), |image| image.parse().ok());
            // One that it has only taken over may lie in a repository that is not ours to tag.
            let is_here =
                |image: &Reference| image.digest().is_some() && image.name() == tags.image.name();
            let removal = Removal {
                scratch: build.image().is_none() || annotation(build, names::JOB_UID).is_some(),
                keep: image.clone().filter(|image| !owns_image(build) && is_here(image)),
                image: image.filter(|_| owns_image(build)),
                tags: Some(tags),
            };
            let since = build.metadata.deletion_timestamp.clone();
            let Some(pruned) = self.chore(build, "release", removal, since) else { return Ok(()) };
            if let Some((image, config)) = pruned.in_use.clone().zip(self.live_config()) {
                let mut retired = retired_images(&config);
                retired.retain(|other| *other != image);
                retired.push(image);
                self.write_retired(&config, retired).await?;
            }
            self.warn_of(build, &pruned);
        }
        match self.patch(build, json!({"metadata": {"finalizers": finalizers}})).await {
            Err(error) if !error.is_not_found() => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// Or the build that replaces the current one could stand on another base.
    async fn bequeath_record(&mut self, build: &MachineOSBuild) -> anyhow::Result<()> {
        let heir = self.live_config().filter(|config| {
            plan::is_current(build, config) && !plan::is_abandoned(build, Some(config))
        });
        if let Some((config, record)) = heir.zip(annotation(build, names::FOUNDATION))
            && annotation(&*config, names::FOUNDATION) != Some(record)
        {
            self.patch_config(&config, annotate(json!({names::FOUNDATION: record}))).await?;
        }
        Ok(())
    }

    /// Inputs that a Job has not taken over. The others go with that Job.
    async fn delete_inputs(&self, build: &MachineOSBuild) -> anyhow::Result<()> {
        let (writer, policy) = (&self.shared.writer, || PropagationPolicy::Background);
        for (kind, name) in job::input_names(&build.name_any()) {
            let Some(input) = self.cached_input(kind, &name) else { continue };
            let mut owners = input.owner_references.iter().flatten();
            if owners.any(|owner| Some(&owner.uid) == build.metadata.uid.as_ref()) {
                match kind {
                    InputKind::ConfigMap => writer.delete::<ConfigMap>(&input, policy()).await?,
                    InputKind::Secret => writer.delete::<Secret>(&input, policy()).await?,
                };
            }
        }
        Ok(())
    }

    /// Prunes images that have outlived their builds, as soon as nothing uses them.
    async fn prune_retired(&mut self, config: &MachineOSConfig) -> anyhow::Result<()> {
        let retired = retired_images(config);
        if retired.is_empty() {
            return Ok(());
        }
        let mut usage = self.shared.caches.usage();
        usage.add_config(config);
        let mut remaining = Vec::new();
        for image in retired {
            self.shared.suspects.note(&image);
            let stays = match (usage.fate(&image), image.parse::<Reference>()) {
                (Fate::InUse, _) => true,
                (Fate::Unused, Ok(reference)) if reference.digest().is_some() => {
                    let removal = Removal { image: Some(reference), ..Default::default() };
                    let secret = &config.spec.rendered_image_push_secret.name;
                    let pruned = self.poll_chore(&image, secret, removal, None);
                    pruned.iter().for_each(|pruned| self.warn_of(config, pruned));
                    if pruned.as_ref().is_some_and(|pruned| pruned.in_use.is_some()) {
                        // A use that only the server knew of may end unseen too: ask it next time.
                        self.memory.chores.retain(|(slot, _)| *slot != image);
                    }
                    pruned.is_none_or(|pruned| pruned.in_use.is_some())
                }
                _ => false,
            };
            remaining.extend(stays.then_some(image));
        }
        self.write_retired(config, remaining).await
    }

    async fn write_retired(
        &mut self,
        config: &MachineOSConfig,
        images: Vec<String>,
    ) -> anyhow::Result<()> {
        let list = (!images.is_empty()).then(|| images.join(","));
        if annotation(config, names::RETIRED_IMAGES) != list.as_deref() {
            self.patch_config(config, annotate(json!({names::RETIRED_IMAGES: list}))).await?;
        }
        Ok(())
    }

    fn chore(
        &mut self,
        build: &MachineOSBuild,
        purpose: &str,
        removal: Removal,
        since: Option<Time>,
    ) -> Option<Pruned> {
        // The config's Secret may have replaced the build's, unless it is for another repository.
        let repository = names::repository(&build.spec.rendered_image_push_spec);
        let config = self.config.clone();
        let config =
            config.filter(|c| names::repository(&c.spec.rendered_image_push_spec) == repository);
        let secret = match &config {
            Some(config) => &config.spec.rendered_image_push_secret.name,
            None => annotation(build, names::PUSH_SECRET).unwrap_or_default(),
        };
        let slot = format!("{purpose} {}", build.uid().unwrap_or_default());
        self.poll_chore(&slot, secret, removal, since)
    }

    /// Has something removed from the registry, and gives the outcome once there is one.
    fn poll_chore(
        &mut self,
        slot: &str,
        secret: &str,
        removal: Removal,
        since: Option<Time>,
    ) -> Option<Pruned> {
        let push = self.push_login(secret);
        let access = push.map(|push| self.access_with(Login::default(), push));
        let inputs = access.as_ref().map(|access| access.fingerprint()).unwrap_or_default();
        let status = self.memory.chores.poll(&(slot.into(), inputs.clone())).unwrap_or_else(|| {
            let chore = Arc::new(Chore {
                shared: self.shared.clone(),
                config: self.key.clone(),
                node_selector: self.pool.as_ref().and_then(|pool| pool.spec.node_selector.clone()),
                lock: self.memory.lock(removal.repository()),
                since: since.map_or_else(k8s_openapi::jiff::Timestamp::now, |time| time.0),
                removal,
                access,
            });
            self.memory.chores.retain(|(other, _)| other != slot);
            self.memory.chores.start((slot.into(), inputs), move || {
                Box::pin(futures::TryFutureExt::map_err(chore.clone().attempt(), |error| error.0))
            })
        });
        match status {
            Status::Done(pruned) => Some(pruned),
            Status::Running | Status::Retrying(_) => None,
        }
    }

    fn warn_of(&self, object: &impl Resource<DynamicType = ()>, pruned: &Pruned) {
        if let Some(note) = &pruned.abandoned {
            self.shared.events.warning(object, "PruneFailed", note);
        }
    }
}
