//! Moves a build that has not ended one step on.

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use machinist_api::os_build::{BuildState, MachineOSBuild};
use machinist_image::Reference;
use machinist_runtime::Key;
use serde_json::json;

use super::pass::{Pass, annotate};
use super::target::Inputs;
use crate::access::Access;
use crate::assemble::{Assembly, Outcome, Source, Tags, Work};
use crate::foundation::{Record, ignored_containerfiles};
use crate::job::Steps;
use crate::names::{self, annotation};
use crate::objects::Job;
use crate::plan::{self, History};
use crate::report::{Problem, Progress};
use crate::retention::{canonical, owns_image};
use crate::state::{self, News};
use machinist_runtime::TaskStatus as Status;

pub(super) const WORK: &str = "target";

/// A build during one step, and what the step has found out.
pub(super) struct Run<'a> {
    pub(super) inputs: &'a Inputs,
    pub(super) build: Arc<MachineOSBuild>,
    pub(super) job: Option<Arc<Job>>,
    /// What the config should say, if more than that the build is in progress.
    pub(super) progress: Option<Progress>,
}

impl Run<'_> {
    pub(super) fn blocked(&mut self, problem: Problem, news: News) -> Option<News> {
        self.progress = Some(Progress::Blocked(problem));
        Some(news)
    }
}

/// What a build needs of its inputs, checked.
pub(super) struct Checked {
    pub(super) tags: Tags,
    pub(super) steps: Steps,
    base: Reference,
}

fn check(inputs: &Inputs, build: &MachineOSBuild) -> Result<Checked, String> {
    let render = inputs.render.name_any();
    if inputs.recipe.base.is_empty() {
        return Err(format!(
            "MachineConfig {render} names no base image: set osImageURL in a MachineConfig, or \
             start the manager with --base-image"
        ));
    }
    Ok(Checked {
        tags: Tags::of(build).map_err(|error| format!("spec.renderedImagePushSpec: {error}"))?,
        base: (inputs.recipe.base.parse())
            .map_err(|error| format!("MachineConfig {render}: spec.osImageURL: {error}"))?,
        steps: Steps::new(&inputs.recipe)?,
    })
}

fn failed(cause: String) -> anyhow::Result<Option<News>> {
    Ok(Some(News::Failed { cause }))
}

impl Pass<'_> {
    pub(super) async fn run(
        &mut self,
        inputs: &Inputs,
        build: Arc<MachineOSBuild>,
    ) -> anyhow::Result<(Arc<MachineOSBuild>, Option<Progress>)> {
        let mut run = Run { inputs, build, job: None, progress: None };
        let news = self.step(&mut run).await?;
        let Run { build, job, progress, .. } = run;
        let Some(news) = news else { return Ok((build, progress)) };
        let Some(status) = state::advance(&build, &news, job.as_deref(), Timestamp::now()) else {
            return Ok((build, progress));
        };

        let updated = self.patch_build(&build, json!({"status": status})).await?;
        if news.state().has_ended() {
            self.memory.work.retain(|(slot, _)| slot != WORK);
            self.memory.verified = updated.uid().filter(|_| updated.image().is_some());
        }
        if build.state() != updated.state() {
            self.shared.metrics.count(&inputs.pool.name_any(), &build, &news);
            self.announce(&updated, &news, job.as_deref());
        }
        Ok((updated, progress))
    }

    async fn step(&mut self, run: &mut Run<'_>) -> anyhow::Result<Option<News>> {
        let inputs = run.inputs;
        if let Some(image) = annotation(&*run.build, names::PRE_BUILT) {
            return Ok(Some(News::Seeded { image: canonical(image) }));
        }
        let checked = match check(inputs, &run.build) {
            Ok(checked) => checked,
            Err(cause) => return failed(cause),
        };
        if let Some(news) = self.follow_job(run, &checked).await? {
            return Ok(Some(news));
        }
        if let Some(cause) = self.digest_form_refusal(&run.build).await? {
            return failed(cause);
        }
        let access = match self.access(&inputs.config) {
            Ok(access) => access,
            Err(problem) => return Ok(run.blocked(problem, News::Prepared)),
        };

        let same_as = self.reusable(run);
        // A build that may yet get a Job must not be ahead of that Job's state.
        let may_get_job = inputs.recipe.needs_job() && run.job.is_none();
        let meanwhile = if may_get_job { News::Prepared } else { News::Building };
        loop {
            let status = match Record::of(&*run.build) {
                None => self.work(&run.build, "resolve", access.clone(), |_| {
                    Work::Resolve(checked.base.clone())
                }),
                Some(record) => {
                    let Ok(digest) = record.base_digest.parse() else {
                        return failed(format!("the annotation {} is damaged", names::FOUNDATION));
                    };
                    self.work(&run.build, "assemble", access.clone(), |pass| {
                        Work::Assemble(Box::new(Assembly {
                            content: machinist_image::Content {
                                pool: inputs.pool.name_any().to_owned(),
                                name: inputs.render.name_any().to_owned(),
                                spec: json!(inputs.render.spec),
                            },
                            base: checked.base.with_digest(digest),
                            architecture: inputs.recipe.architecture.clone(),
                            source: pass.source(run, &record),
                            hash: record.hash,
                            lock: pass.memory.lock(checked.tags.image.name()),
                            tags: checked.tags.clone(),
                            same_as: same_as.as_ref().and_then(|b| b.image().map(str::to_owned)),
                        }))
                    })
                }
            };
            let news = match status {
                Status::Running if same_as.is_some() => None,
                Status::Running | Status::Done(Outcome::Exists(_)) => Some(meanwhile),
                Status::Retrying(error) => {
                    run.blocked(Problem::new(error.reason, error.message), meanwhile)
                }
                Status::Done(Outcome::Failed(cause)) => Some(News::Failed { cause }),
                Status::Done(Outcome::Resolved(digest)) => {
                    self.record(run, digest.as_str()).await?;
                    continue;
                }
                Status::Done(Outcome::NeedsJob(provisional)) => {
                    self.start_job(run, &checked, &access, &provisional).await?;
                    Some(News::Prepared)
                }
                Status::Done(Outcome::Same(image)) => {
                    if !same_as.is_some_and(|earlier| owns_image(&earlier)) {
                        let keep = annotate(json!({names::KEEP_IMAGE: "true"}));
                        run.build = self.patch_build(&run.build, keep).await?;
                    }
                    Some(News::Reused { image })
                }
                Status::Done(Outcome::Built { digest, mut warnings, .. }) => {
                    let architecture = &inputs.recipe.architecture;
                    warnings.extend(ignored_containerfiles(&inputs.config.spec, architecture));
                    Some(News::Built { image: digest_form(&run.build, digest.as_str()), warnings })
                }
            };
            return Ok(news);
        }
    }

    /// How a step in the registry stands. `describe` is called only to start it.
    pub(super) fn work(
        &mut self,
        build: &MachineOSBuild,
        step: &str,
        access: Access,
        describe: impl FnOnce(&mut Self) -> Work,
    ) -> Status<Outcome> {
        let job = annotation(build, names::JOB_UID);
        let inputs = format!("{step} {:?} {job:?} {}", build.metadata.uid, access.fingerprint());
        if let Some(status) = self.memory.work.poll(&(WORK.into(), inputs.clone())) {
            return status;
        }
        let task = Arc::new((describe(self), self.shared.images.clone(), access));
        self.memory.work.retain(|_| false);
        self.memory.work.start((WORK.into(), inputs), move || {
            let task = task.clone();
            Box::pin(async move { task.0.attempt(&task.1, &task.2).await.map_err(|error| error.0) })
        })
    }

    /// Stores which base the build stands on. From here on it may push, so it needs the finalizer.
    async fn record(&mut self, run: &mut Run<'_>, base_digest: &str) -> anyhow::Result<()> {
        let record = Record::new(&run.inputs.recipe, base_digest, &run.inputs.config.spec);
        let mut finalizers = run.build.finalizers().to_vec();
        if !finalizers.iter().any(|finalizer| finalizer == names::FINALIZER) {
            finalizers.push(names::FINALIZER.into());
        }
        let mut patch = annotate(
            json!({names::FOUNDATION: record.to_annotation(), names::UNNAMED_INPUTS: null}),
        );
        patch["metadata"]["finalizers"] = json!(finalizers);
        run.build = self.patch_build(&run.build, patch).await?;
        anyhow::ensure!(Record::of(&*run.build).is_some(), "{} was not stored", names::FOUNDATION);
        Ok(())
    }

    fn source(&self, run: &Run<'_>, record: &Record) -> Source {
        match &run.job {
            Some(job) => Source::Job(self.pushed_digest(job)),
            None if !run.inputs.recipe.needs_job() => Source::Base,
            None if annotation(&*run.build, names::REBUILDING).is_some() => {
                Source::Earlier(Vec::new())
            }
            None => Source::Earlier(
                History::new(&run.inputs.config, &self.builds).images_with(&record.hash),
            ),
        }
    }

    /// The build whose image this one takes under `--reuse-image-for-file-changes`.
    fn reusable(&self, run: &Run<'_>) -> Option<Arc<MachineOSBuild>> {
        let Inputs { config, pool, render, recipe } = run.inputs;
        let is_plain = run.job.is_none() && annotation(&*run.build, names::REBUILDING).is_none();
        if !self.shared.options.reuse_image_for_file_changes || !is_plain {
            return None;
        }
        let current = self.build(&History::new(config, &self.builds).current()?.name_any())?;
        let before = Key::cluster(&current.spec.machine_config.name);
        let before = self.shared.caches.renders.last_good(&before)?;
        let wanted = Record::of(&*run.build);
        plan::differs_only_in_files((&current, &before), (wanted.as_ref(), render), config, pool)
            .then_some(current)
            .filter(|current| !plan::has_other_unnamed_inputs(current, recipe))
    }

    /// OpenShift's CRD accepts tags in repositories whose digest form it refuses. A dry run finds
    /// that out before any work is done.
    async fn digest_form_refusal(
        &mut self,
        build: &MachineOSBuild,
    ) -> anyhow::Result<Option<String>> {
        let repository = names::repository(&build.spec.rendered_image_push_spec);
        if self.memory.accepted_repository.as_deref() == Some(repository) {
            return Ok(None);
        }
        let image = digest_form(build, &format!("sha256:{:064}", 0));
        let patch = Patch::Merge(json!({"status": {"digestedImagePushSpec": image}}));
        let builds = Api::<MachineOSBuild>::all(self.shared.client.clone());
        match builds
            .patch_status(&build.name_any(), &PatchParams::default().dry_run(), &patch)
            .await
        {
            Err(kube::Error::Api(status)) if status.code == 422 => Ok(Some(format!(
                "spec.renderedImagePushSpec: this cluster's MachineOSBuild CRD cannot hold \
                 {repository} with a digest; OpenShift's allows two path segments at most: {}",
                status.message
            ))),
            outcome => {
                outcome?;
                self.memory.accepted_repository = Some(repository.to_owned());
                Ok(None)
            }
        }
    }

    fn announce(&self, build: &MachineOSBuild, news: &News, job: Option<&Job>) {
        let events = &self.shared.events;
        let message = build.state_condition().map_or("", |(_, condition)| &condition.message);
        let (of_build, of_job) = match news.state() {
            BuildState::Prepared => ("BuildPreparing", None),
            BuildState::Building => ("BuildBuilding", Some("JobStarted")),
            BuildState::Succeeded => ("BuildCompleted", Some("JobCompleted")),
            BuildState::Failed => ("BuildFailed", None),
            BuildState::Interrupted => ("BuildInterrupted", None),
        };
        if let Some((reason, job)) = of_job.zip(job) {
            events.normal(build, reason, format!("Job {}", job.name_any()));
        }
        match news {
            News::Failed { .. } | News::Interrupted => {
                let job_failed = |job| crate::job::progress::state(job) == BuildState::Failed;
                if job.is_some_and(job_failed) {
                    events.warning(build, "JobFailed", note(message));
                }
                events.warning(build, of_build, note(message));
            }
            _ => events.normal(build, of_build, build.image().unwrap_or(message)),
        }
        if let News::Built { warnings, .. } = news
            && !warnings.is_empty()
        {
            events.warning(build, "ConfigWarning", warnings.join("; "));
        }
    }
}

fn digest_form(build: &MachineOSBuild, digest: &str) -> String {
    format!("{}@{digest}", names::repository(&build.spec.rendered_image_push_spec))
}

/// Fits a failure into an event's 1024 bytes, keeping its end, where a step's last lines are.
pub(super) fn note(message: &str) -> String {
    const HEAD: usize = 250;
    const TAIL: usize = 750;
    if message.len() <= HEAD + TAIL {
        return message.to_owned();
    }
    let head = &message[..message.floor_char_boundary(HEAD)];
    format!("{head} … {}", &message[message.ceil_char_boundary(message.len() - TAIL)..])
}
