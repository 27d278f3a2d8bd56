//! Takes a build that has not ended one step further.

use std::sync::Arc;

use kube::ResourceExt;
use machinist_api::keys;
use machinist_api::meta::annotation;
use machinist_api::os_build::{ImageHistory, MachineOSBuild};
use machinist_ignition::Credential;
use machinist_image::Reference;
use machinist_osconfig::{build_names, ignored_containerfiles};

use super::{Action, Decision, Step, View, create, job, result_of, signatures};
use crate::job::{Steps, progress};
use crate::registry::{Assembly, Source, Tags, Task, TaskResult, Work};
use crate::state::BuildRecord;
use crate::transition::BuildTransition;

/// A build whose inputs have been checked.
pub(super) struct Checked<'a> {
    pub(super) build: &'a Arc<MachineOSBuild>,
    pub(super) tags: Tags,
    pub(super) steps: Steps,
    /// The base image, by digest.
    base: Reference,
}

pub(super) fn advance(view: &View, build: &Arc<MachineOSBuild>) -> Step<Decision> {
    let View { snapshot, config, desired, .. } = view;
    let to = |transition| Action::Transition(build.clone(), transition);
    let fail = |cause| Decision::from(to(BuildTransition::Failed { cause }));
    if let Some(seed) = annotation(&**build, keys::PRE_BUILT) {
        let image = without_tag(seed);
        signatures::sign_seed(view, &image)?;
        return Ok(to(BuildTransition::Seeded { image }).into());
    }
    let record = BuildRecord::of(build).unwrap_or_default();
    if let Some(image) = record.reused_image {
        return Ok(to(BuildTransition::Reused { image }).into());
    }
    let checked = check(view, build).map_err(fail)?;
    let finished_job = job::follow(view, &checked)?;

    let repository = build_names::repository(&build.spec.rendered_image_push_spec);
    match snapshot.notes.digest_form.as_ref().filter(|(probed, _)| probed == repository) {
        None => return Ok(Action::ProbeDigestForm(build.clone()).into()),
        Some((_, Some(refusal))) => return Ok(fail(refusal.clone())),
        Some((_, None)) => {}
    }
    let access = snapshot.access.clone();
    let access =
        access.map_err(|verdict| Decision::from(verdict).and(to(BuildTransition::Prepared)))?;

    let source = match finished_job {
        Some(objects) => Source::Job {
            uid: objects.job.and_then(|job| job.uid()),
            digest: progress::pushed_digest(&objects.pods),
        },
        None if desired.foundation.needs_job() => {
            let shares_foundation = |other: &BuildRecord| other.foundation() == record.foundation();
            Source::EarlierOrJob(earlier_images(view, &checked.tags, shares_foundation))
        }
        None => Source::Base,
    };
    // Stay `Prepared` if a Job may follow, since a build's state cannot go back.
    let meanwhile = match source {
        Source::EarlierOrJob(_) => BuildTransition::Prepared,
        _ => BuildTransition::Building,
    };
    let assembly = Assembly {
        build: build.clone(),
        pool: config.spec.machine_config_pool.name.clone(),
        render: desired.render.clone(),
        foundation: desired.foundation.clone(),
        base: checked.base.clone(),
        architectures: desired.architectures.clone(),
        allowed_secrets: desired.allowed_secrets.clone(),
        config_uid: config.uid(),
        base_copies: earlier_images(view, &checked.tags, |it| it.base_digest == record.base_digest),
        rebuild: record.rebuild.id.clone(),
        tags: checked.tags.clone(),
        source,
        provenance: signatures::provenance(view, build),
    };
    let task = Task { work: Work::Assemble(Box::new(assembly)), access: access.clone() };
    let activity = format!("MachineOSBuild {} is in progress", build.name_any());
    let result =
        result_of(snapshot, task, activity).map_err(|waiting| waiting.and(to(meanwhile)))?;
    Ok(match result {
        TaskResult::Built { digest, mut warnings } => {
            warnings.extend(ignored_containerfiles(&config.spec, &desired.foundation.architecture));
            to(BuildTransition::Built { image: format!("{repository}@{digest}"), warnings }).into()
        }
        TaskResult::NeedsJob { provisional, base_bytes } => {
            job::start(view, &checked, &access, provisional, base_bytes)
        }
        TaskResult::TagTaken => create::next_build(view)?,
        failure => fail(failure.cause()),
    })
}

fn check<'a>(view: &View, build: &'a Arc<MachineOSBuild>) -> Result<Checked<'a>, String> {
    let render = view.desired.render.name_any();
    if view.base.image.is_empty() {
        return Err(format!(
            "MachineConfig {render} names no base image: set osImageURL in a MachineConfig, or \
             start the manager with --base-image"
        ));
    }
    let base: Reference = (view.base.image.parse())
        .map_err(|error| format!("MachineConfig {render}: spec.osImageURL: {error}"))?;
    let digest = (view.base.digest.parse())
        .map_err(|error| format!("the annotation machinist/base is damaged: {error}"))?;
    // The image's history holds the text of each step.
    if let Some(credential) = Credential::find(&view.desired.foundation.containerfile)
        && !view.desired.allowed_secrets.contains(Credential::CONTAINERFILE)
    {
        return Err(format!(
            "spec.containerFile: {}",
            credential.refusal(Credential::CONTAINERFILE)
        ));
    }
    Ok(Checked {
        build,
        tags: Tags::of(build).map_err(|error| format!("spec.renderedImagePushSpec: {error}"))?,
        steps: Steps::new(&view.desired.foundation)?,
        base: base.with_digest(digest),
    })
}

/// The images in the build's repository that it may reuse. The labels of each image decide whether
/// it fits. The config's latest image is included, since after a restore no build records it.
fn earlier_images(view: &View, tags: &Tags, fits: impl Fn(&BuildRecord) -> bool) -> Vec<Reference> {
    let builds = || view.snapshot.history();
    let fitting = builds().filter(|build| BuildRecord::of(build).is_some_and(|it| fits(&it)));
    let mut images: Vec<Reference> =
        fitting.filter_map(|build| build.image()?.parse().ok()).collect();
    if view.snapshot.current().is_none() {
        let latest = ImageHistory::of(view.config).entries.into_iter().next();
        images.extend(latest.and_then(|it| Some(tags.image.with_digest(it.digest.parse().ok()?))));
        images.extend(view.config.image().and_then(|image| image.parse().ok()));
    }
    // Skip repositories that the config no longer uses, since they may be unreachable.
    images.retain(|image| image.name() == tags.image.name());
    images.dedup();
    images
}

/// A reference by digest in the one form that a status holds: with its host, and without a tag.
fn without_tag(image: &str) -> String {
    let parsed = image.parse::<Reference>().ok();
    let pinned = parsed.and_then(|image| Some(image.with_digest(image.digest()?.clone())));
    pinned.map_or_else(|| image.to_owned(), |image| image.to_string())
}
