//! Starts a build's Job, and follows it.

use std::time::Duration;

use kube::ResourceExt;
use machinist_api::conditions::Verdict;
use machinist_api::keys;
use machinist_api::meta::{annotation, is_terminating};
use machinist_api::os_build::BuildState;
use machinist_image::Reference;

use super::build::Checked;
use super::{Action, Decision, Step, View};
use crate::job::{ATTEMPTS, Blueprint, progress};
use crate::registry::Access;
use crate::snapshot::JobObjects;
use crate::state::BuildRecord;
use crate::status;
use crate::transition::BuildTransition;

/// The shortest and longest pause between reads of the events of a Job that has no pod.
const FIRST_LOOK: Duration = Duration::from_secs(3);
const RAREST_LOOK: Duration = Duration::from_secs(60);

/// Returns `None` if the build has no Job, and the Job's objects once it has succeeded. Otherwise
/// it ends this round with a decision.
pub(super) fn follow(view: &View, checked: &Checked) -> Step<Option<JobObjects>> {
    let (snapshot, build) = (view.snapshot, checked.build);
    let objects = snapshot.job_objects(build);
    let to = |transition| Action::Transition(build.clone(), transition);
    // A final state cannot be undone, so confirm it with the server first.
    let read_live = || if objects.is_live { Ok(()) } else { Err(Action::ReadJob(build.clone())) };

    let Some(job) = snapshot.job(build) else {
        if build.status.as_ref().is_some_and(|status| status.builder.is_some()) {
            read_live()?;
            return Err(to(BuildTransition::Interrupted).into());
        }
        let Some(other) = objects.job else { return Ok(None) };
        // This Job belongs to an earlier build with the same name. Its delete event requeues us.
        let mut waiting = Decision::from(status::building(format!(
            "Waiting for the earlier Job {} to go",
            other.name_any()
        )));
        if !is_terminating(&*other) {
            waiting.actions.push(Action::DeleteJob(build.clone(), other));
        }
        return Err(waiting);
    };
    let transition = match progress::state(job) {
        BuildState::Succeeded => {
            // The Job's event can arrive before that of its pod, which names the image.
            if progress::pushed_digest(&objects.pods).is_none() {
                read_live()?;
            }
            return Ok(Some(objects));
        }
        BuildState::Interrupted => return Err(to(BuildTransition::Interrupted).into()),
        BuildState::Failed => {
            read_live()?;
            let cause = progress::failure(job, &objects.pods);
            return Err(to(BuildTransition::Failed { cause }).into());
        }
        BuildState::Prepared => BuildTransition::Prepared,
        BuildState::Building => BuildTransition::Building,
    };

    let mut decision = Decision::from(to(transition));
    let has_no_pod = objects.pods.is_empty() && job.status.active + job.status.succeeded == 0;
    if has_no_pod {
        // Only the Job's events give the cause. Poll them, backing off as the Job controller does.
        let created = job.creation_timestamp().map_or(snapshot.now, |time| time.0);
        let age = snapshot.now.duration_since(created).unsigned_abs();
        if age >= FIRST_LOOK {
            read_live()?;
        }
        decision.wake_after = Some(age.clamp(FIRST_LOOK, RAREST_LOOK));
    }
    let cause = progress::last_failure(&objects.pods).unwrap_or_default();
    decision.actions.push(Action::NoteAttempts { build: build.clone(), job: job.clone(), cause });
    // Keep the inputs current, so that the Job's push and next attempt get rotated credentials.
    let provisional = annotation(&**job, keys::PROVISIONAL_IMAGE).and_then(|it| it.parse().ok());
    if let (Some(provisional), Ok(access)) = (provisional, &snapshot.access) {
        decision.actions.extend(input_writes(view, &blueprint(view, checked, access, provisional)));
    }

    let activity = match job.status.failed {
        0 if has_no_pod => "has no pod yet".to_owned(),
        0 => "is running".to_owned(),
        failed => format!("is on attempt {} of {ATTEMPTS}", failed + 1),
    };
    let reason = BuildRecord::of(build).unwrap_or_default().job_reason;
    decision.verdict = Some(match objects.pod_refusal.or(progress::holdup(&objects.pods)) {
        Some(holdup) => Verdict::reconciling("JobNotStarting", holdup),
        None if reason.is_empty() => status::building(format!("Job {} {activity}", job.name_any())),
        None => status::building(format!("Job {}, for {reason}, {activity}", job.name_any())),
    });
    Err(decision)
}

pub(super) fn start(
    view: &View,
    checked: &Checked,
    access: &Access,
    provisional: Reference,
    base_bytes: u64,
) -> Decision {
    let blueprint = Blueprint { base_bytes, ..blueprint(view, checked, access, provisional) };
    // Write the inputs first, since the kubelet backs off if a pod's volume is missing.
    let actions = input_writes(view, &blueprint);
    Decision { actions, ..Decision::default() }.and(Action::CreateJob(Box::new(blueprint)))
}

fn blueprint(view: &View, checked: &Checked, access: &Access, provisional: Reference) -> Blueprint {
    Blueprint {
        build: checked.build.clone(),
        namespace: view.snapshot.namespace.clone(),
        pool: view.config.spec.machine_config_pool.name.clone(),
        foundation: view.desired.foundation.clone(),
        containerfile: checked.steps.on(&provisional),
        provisional,
        base_bytes: 0,
        result: checked.tags.result.clone(),
        access: access.clone(),
        pull_settings: crate::job::pull_settings(&view.desired.render.spec),
    }
}

/// Writes those of a Job's ConfigMap and Secrets that are missing or out of date.
fn input_writes(view: &View, blueprint: &Blueprint) -> Vec<Action> {
    let build = &blueprint.build;
    let stored = view.snapshot.job_objects(build).inputs;
    let hashes =
        stored.iter().filter_map(|(_, it)| it.annotations.as_ref()?.get(keys::CONTENT_HASH));
    let hashes: Vec<_> = hashes.collect();
    let inputs = blueprint.inputs(view.snapshot.job(build).map(AsRef::as_ref)).into_iter();
    let outdated = inputs.filter(|input| !hashes.contains(&&input.content_hash));
    outdated.map(|input| Action::WriteJobInput(build.clone(), input)).collect()
}
