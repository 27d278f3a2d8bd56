//! What the build controller would do about a change.

use kube::ResourceExt;
use machinist_api::machineconfiguration::MachineConfig;
use machinist_image::kargs;

use crate::finding::Finding;
use crate::input::{Kind, Manifests};
use crate::target::Target;

pub(super) fn pool_is_deleted(pool: &str) -> String {
    format!("Pool {pool} is deleted.")
}

/// For a cluster, where only an image that exists can spare a Job.
pub(super) fn in_cluster(old: &Target, new: &Target) -> String {
    if new.os_config.is_some() {
        let has_image = old.os_config.as_ref().is_some_and(|config| config.image().is_some());
        return after(has_image.then_some(old), new);
    }
    let job =
        new.job_reasons(None).map_or("no Job".into(), |reasons| format!("a Job, for {reasons}"));
    let pool = new.pool.name_any();
    format!("Pool {pool} has no MachineOSConfig, so no image is built. One would need {job}.")
}

/// For two renders alone, which do not say whether their pool has a Containerfile.
pub(super) fn between_renders(old: &Target, new: &Target) -> String {
    match (new.job_reasons(Some(old)), new.job_reasons_with_containerfile(old)) {
        (None, Some(reasons)) => format!(
            "A render does not say whether its pool has a Containerfile. With one, and no jobInputs, a Job would run for {reasons}."
        ),
        _ => after(Some(old), new),
    }
}

/// Whether a Job would run, if an image of `built` exists.
pub(super) fn after(built: Option<&Target>, new: &Target) -> String {
    match (new.job_reasons(built), new.job_reasons(None)) {
        (Some(reasons), _) => format!("A Job would run, for {reasons}."),
        (None, Some(_)) => "No Job would run: the last Job's inputs are unchanged.".into(),
        (None, None) => "No Job would run: only the config layer is written.".into(),
    }
}

/// The earlier images that a host may update from, as [`kargs::check_updates`] takes them.
pub(super) type History = Vec<(String, Vec<String>)>;

/// The history of a pool that has one image, built from `render`.
pub(super) fn history_of(render: &MachineConfig) -> History {
    let name = format!("the MachineOSBuild for {}", render.name_any());
    Vec::from_iter(kargs::spell(&render.spec.kernel_arguments).ok().map(|held| (name, held)))
}

/// The refusal of kernel arguments that a host would get wrong. It is placed at the last of
/// `inputs` that has any.
pub(super) fn refused_kernel_arguments(
    history: &History,
    new: &MachineConfig,
    inputs: &[&MachineConfig],
    manifests: &Manifests,
) -> Option<Finding> {
    // `check_image` reports a list that no image could hold.
    kargs::spell(&new.spec.kernel_arguments).ok()?;
    let refusal = kargs::check_updates(history, &new.spec.kernel_arguments).err()?;
    let last = inputs.iter().rfind(|input| !input.spec.kernel_arguments.is_empty());
    Some(match last.and_then(|input| manifests.get(Kind::MachineConfig, &input.name_any())) {
        Some(manifest) => Finding {
            place: manifest.place("spec.kernelArguments"),
            ..manifest.finding("", refusal)
        },
        None => Finding::new(refusal),
    })
}
