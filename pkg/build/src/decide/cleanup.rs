//! Records the current image, and removes the objects that are no longer wanted.

use std::cmp::Reverse;
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use machinist_api::keys;
use machinist_api::meta::{annotation, is_terminating};
use machinist_api::os_build::{
    BuildState, EarlierArguments, HistoryEntry, ImageHistory, ImageLog, MachineOSBuild,
    MachineOSConfig, SourceHashes, digest_of,
};

use super::wanted::pending_seed;
use super::{Action, result_of};
use crate::job::progress;
use crate::registry::{Tags, Task, TaskResult, Work};
use crate::snapshot::Snapshot;
use crate::state::{Annotations, BaseRecord, OBSOLETE_ANNOTATIONS, OBSOLETE_FINALIZER};

/// What to do once the status is written. `wanted` is the build that the config asks for.
pub(crate) fn cleanup(snapshot: &Snapshot, wanted: Option<&MachineOSBuild>) -> Vec<Action> {
    let (mut actions, mut unwanted) = (Vec::new(), Vec::new());
    if let Some(config) = snapshot.live_config() {
        // Annotate first, so that a build's keep-image mark and arguments survive its deletion.
        let history = image_history(snapshot, config);
        unwanted = unwanted_builds(snapshot, wanted, &history);
        let mut changes = annotation_changes(snapshot, config, wanted, &history);
        changes.extend(earlier_arguments(snapshot, config, &unwanted));
        actions.extend((!changes.is_empty()).then_some(Action::AnnotateConfig(changes)));
    }
    for build in &snapshot.builds {
        if build.finalizers().iter().any(|finalizer| finalizer == OBSOLETE_FINALIZER) {
            actions.push(Action::RemoveObsoleteFinalizer(build.clone()));
        }
        if snapshot.is_abandoned(build) && !is_terminating(&**build) {
            unwanted.push((build, "its MachineOSConfig is gone"));
        }
    }
    for build in snapshot.history().filter(|build| build.image().is_some()) {
        actions.extend(clear_job(snapshot, build));
    }
    actions.extend(unwanted.into_iter().map(|(it, why)| Action::DeleteBuild(it.clone(), why)));
    actions
}

fn is_marked(build: &MachineOSBuild) -> bool {
    annotation(build, keys::KEEP_IMAGE).is_some()
}

fn image_history(snapshot: &Snapshot, config: &MachineOSConfig) -> ImageHistory {
    let mut history = ImageHistory::of(config);
    let mut builds: Vec<_> = snapshot.builds.iter().filter(|it| it.image().is_some()).collect();
    builds.sort_by_key(|build| Reverse(build.creation_timestamp()));
    // The first release kept no history, so its builds stand in for one.
    let is_new = history.entries.is_empty();
    for build in builds.into_iter().filter(|build| is_new || is_marked(build)) {
        let digest = digest_of(build.image().unwrap_or_default());
        match history.position(digest) {
            Some(position) => history.entries[position].keep |= is_marked(build),
            None => history.entries.push(HistoryEntry {
                digest: digest.to_owned(),
                since: build.creation_timestamp().map_or(snapshot.now, |time| time.0),
                keep: is_marked(build),
            }),
        }
    }
    if let Some(image) = config.image() {
        history.push(image, snapshot.now);
    }
    history
}

fn image_log(
    snapshot: &Snapshot,
    config: &MachineOSConfig,
    history: &ImageHistory,
) -> Option<ImageLog> {
    let (image, since) = (config.image()?, history.entries.first()?.since);
    let mut log = ImageLog::of(config).unwrap_or_else(|| match history.entries.len() {
        1 => ImageLog::of_new_config(),
        _ => ImageLog::default(),
    });
    let render =
        snapshot.current().and_then(|it| snapshot.renders.get(&it.spec.machine_config.name));
    // The log shows the same whole second as the history.
    let since = Timestamp::from_second(since.as_second()).unwrap_or(since);
    log.push(image, since, render.and_then(|render| SourceHashes::of(render)));
    Some(log)
}

fn annotation_changes(
    snapshot: &Snapshot,
    config: &MachineOSConfig,
    wanted: Option<&MachineOSBuild>,
    history: &ImageHistory,
) -> Annotations {
    let log = image_log(snapshot, config, history);
    let history = Some(history.to_string()).filter(|text| !text.is_empty());
    let mut changes = Annotations::from([(keys::IMAGE_HISTORY, history)]);
    changes.extend(log.map(|log| (keys::IMAGE_LOG, Some(log.annotation()))));
    // One of these may be the only record of the base until then.
    if BaseRecord::stored(config).is_some() {
        changes.extend(OBSOLETE_ANNOTATIONS.map(|key| (key, None)));
    }
    let has_running_job = |it: &MachineOSBuild| it.image().is_none() && snapshot.job(it).is_some();
    if let Some(build) = wanted.filter(|it| snapshot.is_current(it) || has_running_job(it)) {
        changes.insert(keys::CURRENT_BUILD, Some(build.name_any()));
        if pending_seed(config).is_some() {
            changes.insert(keys::PRE_BUILT, None);
        }
    }
    changes.retain(|key, value| annotation(config, key) != value.as_deref());
    changes
}

/// Keeps the kernel arguments that only unwanted builds record.
fn earlier_arguments(
    snapshot: &Snapshot,
    config: &MachineOSConfig,
    unwanted: &[(&Arc<MachineOSBuild>, &str)],
) -> Annotations {
    let mut lists =
        unwanted.iter().rev().filter_map(|(it, _)| snapshot.kernel_arguments(it)).peekable();
    if lists.peek().is_none() {
        return Annotations::new();
    }
    let is_kept = |build: &&Arc<_>| !unwanted.iter().any(|(it, _)| Arc::ptr_eq(it, build));
    let kept = snapshot.history().filter(is_kept).filter_map(|it| snapshot.kernel_arguments(it));
    let (kept, stored) = (Vec::from_iter(kept), EarlierArguments::of(config));
    let mut earlier = stored.clone();
    lists.filter(|list| !kept.contains(list)).for_each(|list| earlier.push(list));
    (earlier != stored)
        .then(|| (keys::EARLIER_ARGUMENTS, earlier.annotation()))
        .into_iter()
        .collect()
}

fn unwanted_builds<'a>(
    snapshot: &'a Snapshot,
    wanted: Option<&MachineOSBuild>,
    history: &ImageHistory,
) -> Vec<(&'a Arc<MachineOSBuild>, &'static str)> {
    let is_wanted = |build: &MachineOSBuild| wanted.is_some_and(|it| it.uid() == build.uid());
    let others = snapshot.history().filter(|it| !is_wanted(it) && !snapshot.is_current(it));
    let (mut succeeded, unsuccessful): (Vec<_>, Vec<_>) =
        others.filter(|build| !is_marked(build)).partition(|build| build.image().is_some());

    // Delete a running build that is not wanted, unless an unreadable input leaves that unknown.
    // Keep a failed build for inspection until there is a new one.
    let is_known = snapshot.desired.is_ok() || snapshot.pool.is_none();
    let is_running = |build: &MachineOSBuild| !build.state().is_some_and(BuildState::has_ended);
    let superseded =
        unsuccessful.into_iter().filter(|it| wanted.is_some() || is_known && is_running(it));
    let mut unwanted: Vec<_> = superseded.map(|build| (build, "it is superseded")).collect();

    if wanted.is_some() {
        succeeded.sort_by_cached_key(|build| {
            let last_use = build.image().and_then(|image| history.position(image));
            (last_use.unwrap_or(usize::MAX), Reverse(build.creation_timestamp()), build.name_any())
        });
        let beyond = succeeded.into_iter().skip(snapshot.options.history_limit);
        // The build says which keys those nodes trust, and so which must go on signing.
        let guards_keys = |build: &MachineOSBuild| {
            build.image().is_some_and(|image| snapshot.signing.users.contains_key(digest_of(image)))
        };
        let beyond = beyond.filter(|build| !guards_keys(build));
        unwanted.extend(beyond.map(|build| (build, "it is beyond the history limit")));
    }
    unwanted
}

/// Removes what a successful Job used. The Job is deleted last, since its presence shows that
/// cleanup is unfinished.
fn clear_job(snapshot: &Snapshot, build: &Arc<MachineOSBuild>) -> Vec<Action> {
    let objects = snapshot.job_objects(build);
    // Delete the inputs that the build owns, which a deposed leader can create at any time. The
    // garbage collector deletes those that the Job owns.
    let inputs = objects.inputs.into_iter().filter(|(_, input)| {
        input
            .owner_references
            .iter()
            .flatten()
            .any(|it| Some(&it.uid) == build.metadata.uid.as_ref())
    });
    let mut actions: Vec<_> =
        inputs.map(|(kind, it)| Action::DeleteJobInput(kind, Box::new(it))).collect();
    let Some(job) = snapshot.job(build).filter(|job| !is_terminating(&***job)) else {
        return actions;
    };

    // Delete by digest if it is known, since another cluster may use the same tags.
    let provisional = annotation(&**job, keys::PROVISIONAL_IMAGE).and_then(|it| it.parse().ok());
    let result = Tags::of(build).ok().map(|tags| match progress::pushed_digest(&objects.pods) {
        Some(digest) => tags.result.with_digest(digest),
        None => tags.result,
    });
    let work = Work::RemoveScratch(result.into_iter().chain(provisional).collect());
    let outcome = snapshot.push_access.clone().map(|access| Task { work, access });
    let failure = match outcome.map(|task| result_of(snapshot, task, String::new())) {
        Ok(Err(waiting)) => {
            actions.extend(waiting.actions);
            return actions;
        }
        Ok(Ok(TaskResult::Failed(cause))) => Some(cause),
        Ok(Ok(_)) => None,
        Err(verdict) => Some(verdict.message),
    };
    actions.push(Action::DeleteJob(build.clone(), job.clone()));
    actions.extend(failure.map(|cause| Action::WarnOfScratch(build.clone(), cause)));
    actions
}
