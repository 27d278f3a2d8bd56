//! Finds the build that matches what is declared now, if there is one.

use std::sync::Arc;

use kube::ResourceExt;
use machinist_api::keys;
use machinist_api::meta::annotation;
use machinist_api::os_build::{BuildState, ImageHistory, MachineOSBuild, MachineOSConfig};
use machinist_image::Reference;

use super::View;
use crate::snapshot::Snapshot;
use crate::state::BuildRecord;

/// The build that the config asks for, once it exists.
pub(crate) fn wanted_build(snapshot: &Snapshot) -> Option<&Arc<MachineOSBuild>> {
    find(&View::new(snapshot, snapshot.live_config()?).ok()?)
}

/// The image that a new config is to start with.
pub(super) fn pending_seed(config: &MachineOSConfig) -> Option<&str> {
    let is_new = annotation(config, keys::CURRENT_BUILD).is_none();
    annotation(config, keys::PRE_BUILT).filter(|image| is_new && !image.is_empty())
}

pub(super) fn find<'a>(view: &View<'a>) -> Option<&'a Arc<MachineOSBuild>> {
    let snapshot = view.snapshot;
    let numbered =
        snapshot.history().filter_map(|it| Some((view.desired.number(&it.name_any())?, it)));
    let serving = numbered.filter(|(_, build)| serves(view, build));
    // If a build's tag turned out to be taken, the build with the next number replaces it.
    let best =
        serving.max_by_key(|(number, it)| (snapshot.is_current(it), it.image().is_some(), *number));
    best.map(|(_, build)| build)
}

/// Whether a build of the right spec and render also has the inputs that its name leaves out.
fn serves(view: &View, build: &MachineOSBuild) -> bool {
    let View { snapshot, config, desired, base } = view;
    let seed = annotation(build, keys::PRE_BUILT);
    if let Some(pending) = pending_seed(config) {
        return seed == Some(pending);
    }
    let is_in_place = snapshot.is_current(build)
        || annotation(*config, keys::CURRENT_BUILD) == build.metadata.name.as_deref();

    let Some(record) = BuildRecord::of(build) else {
        // A restored backup has lost the status that a seeded build had.
        let is_restored = seed.is_some_and(|it| ImageHistory::of(config).position(it) == Some(0));
        // This build's base is unknown, so going back to it could undo an update of the base.
        let is_by_digest = base.image.parse::<Reference>().is_ok_and(|it| it.digest().is_some());
        return (build.state().is_some_and(BuildState::has_ended) || is_restored)
            && view.unnamed_inputs().are_those_of(build)
            && desired.trust.is_empty()
            && (is_in_place || is_by_digest || base.digest.is_empty());
    };
    let foundation = &desired.foundation;
    let has_same_files = match &record.job_files {
        Some(files) => *files == foundation.files.hash(),
        // An image of the first release can harm a host's files and keys, and its Job may have
        // seen older files. An upgrade leaves it in place, but no pool goes back to it.
        None => {
            let policy = snapshot.policy.as_ref();
            let is_narrowed = policy.is_some_and(|policy| policy.spec.job_inputs.is_some());
            is_in_place && !(is_narrowed && foundation.needs_job())
        }
    };
    // The list does not change an image, but it may allow what a build has refused.
    let deserves_retry = build.state() == Some(BuildState::Failed)
        && record.secrets_in_image != desired.secrets_in_image;
    record.stands_on(base)
        && !deserves_retry
        && record.hash == foundation.hash(&base.digest)
        && record.architectures == desired.architectures
        && record.trust == desired.trust
        && has_same_files
}
