//! What a Job and its pods say about a build.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Event;
use kube::ResourceExt;
use machinist_api::meta::is_terminating;
use machinist_api::os_build::BuildState;
use machinist_image::Digest;

use super::{ATTEMPTS, CONFINED, STEP_FAILED, storage};
use crate::objects::{Condition, Job, Pod, StateDetails};

const SECURITY_SETTING: &str = "--build-security-context (the chart's build.securityContext)";

fn true_condition<'a>(job: &'a Job, type_: &str) -> Option<&'a Condition> {
    job.status.conditions.iter().find(|c| c.type_ == type_ && c.status == "True")
}

/// A Job has `FailureTarget` while its pods are being ended, and `Failed` afterwards.
fn failure_condition(job: &Job) -> Option<&Condition> {
    true_condition(job, "Failed").or_else(|| true_condition(job, "FailureTarget"))
}

pub(crate) fn state(job: &Job) -> BuildState {
    let status = &job.status;
    let complete = true_condition(job, "Complete").is_some() || status.conditions.is_empty();
    let started = status.active + status.succeeded + status.failed > 0
        || status.uncounted_terminated_pods.is_some();
    if failure_condition(job).is_some() {
        BuildState::Failed
    } else if status.succeeded > 0 {
        if complete { BuildState::Succeeded } else { BuildState::Building }
    } else if status.failed >= ATTEMPTS {
        BuildState::Failed
    } else if is_terminating(job) {
        BuildState::Interrupted
    } else if started {
        BuildState::Building
    } else {
        BuildState::Prepared
    }
}

fn termination(pod: &Pod) -> Option<&StateDetails> {
    pod.status.container_statuses.first()?.state.terminated.as_ref()
}

/// The digest that a successful pod left as its termination message.
pub(crate) fn pushed_digest(pods: &[Arc<Pod>]) -> Option<Digest> {
    let ends = pods.iter().filter_map(|pod| termination(pod));
    ends.filter(|end| end.exit_code == 0).find_map(|end| end.message.trim().parse().ok())
}

/// Why the latest failed attempt failed, with the error first.
pub(crate) fn last_failure(pods: &[Arc<Pod>]) -> Option<String> {
    let failure = |pod: &Pod| match termination(pod) {
        _ if !pod.status.message.is_empty() => Some(pod.status.message.clone()),
        Some(end) if end.exit_code != 0 => Some(explain(end)),
        _ => None,
    };
    let failures = pods.iter().filter_map(|pod| {
        Some(((pod.creation_timestamp(), pod.metadata.name.as_ref()), failure(pod)?))
    });
    failures.max_by(|a, b| a.0.cmp(&b.0)).map(|(_, failure)| failure)
}

/// Describes a failed container. A step's error is the last line that is not from buildah itself.
fn explain(StateDetails { exit_code, reason, message }: &StateDetails) -> String {
    const FROM_BUILDAH: [&str; 5] = [
        "Error: building at STEP",
        "error building at STEP",
        "subprocess exited",
        "time=\"",
        "STEP ",
    ];
    let lines = || message.lines().rev().map(str::trim).filter(|line| !line.is_empty());
    let own = lines().find(|line| !FROM_BUILDAH.iter().any(|start| line.starts_with(start)));
    let ending = match *exit_code {
        CONFINED => return explain_confinement(message.trim()),
        STEP_FAILED => "A step of the Containerfile failed".to_owned(),
        code => format!("The build exited with {code} ({reason})"),
    };
    match own.or(lines().next()) {
        Some(error) => format!("{error}\n{ending}. Its last lines:\n{}", message.trim()),
        None => ending,
    }
}

fn explain_confinement(message: &str) -> String {
    let (log, remedy) = message.rsplit_once('\n').unwrap_or(("", message));
    format!(
        "The Job's pod is too confined to run buildah. Set {remedy} in {SECURITY_SETTING}, then ask \
         for a rebuild. Unconfined and SYS_ADMIN need the Pod Security level privileged. buildah \
         said:\n{}",
        log.trim()
    )
}

/// Appends the setting that can fix this message from the scheduler or from admission.
fn with_setting(cause: &str) -> String {
    let settings = [
        (storage::RESOURCE, "--build-requests (the chart's build.resources)"),
        ("PodSecurity", "the namespace's Pod Security level, and --build-security-context"),
        ("security context constraint", SECURITY_SETTING),
        ("untolerated taint", "--build-toleration (the chart's build.tolerations)"),
        ("node affinity/selector", "--build-node-selector (the chart's build.nodeSelector)"),
    ];
    match settings.iter().find(|(sign, _)| cause.contains(sign)) {
        Some((_, setting)) => format!("{}. See {setting}", cause.trim_end_matches('.')),
        None => cause.to_owned(),
    }
}

/// Why a Job has failed for good.
pub(crate) fn failure(job: &Job, pods: &[Arc<Pod>]) -> String {
    let condition = failure_condition(job);
    let verdict = match condition {
        Some(Condition { reason, message, .. }) => {
            format!("Job {}: {reason}: {message}", job.name_any())
        }
        None => format!("Job {}: {} attempts failed", job.name_any(), job.status.failed),
    };
    // An attempt that the deadline ended printed no error of its own.
    let is_out_of_time = condition.is_some_and(|condition| condition.reason == "DeadlineExceeded");
    if is_out_of_time { verdict } else { last_failure(pods).unwrap_or(verdict) }
}

/// What keeps a pod from starting, if it is more than the usual wait.
pub(crate) fn holdup(pods: &[Arc<Pod>]) -> Option<String> {
    pods.iter().find_map(|pod| {
        let mut conditions = pod.status.conditions.iter();
        let unscheduled = conditions.find(|c| c.type_ == "PodScheduled" && c.status == "False");
        let waiting = pod.status.container_statuses.first().and_then(|c| c.state.waiting.as_ref());
        let waiting = waiting.filter(|waiting| !waiting.message.is_empty());
        let cause = unscheduled.map(|c| &c.message).or(waiting.map(|waiting| &waiting.message))?;
        Some(format!("pod {} cannot start: {}", pod.name_any(), with_setting(cause)))
    })
}

/// Why the API server last refused to create a Job's pod, given the Job's `FailedCreate` events.
pub(crate) fn refusal(events: &[Event]) -> Option<String> {
    let latest = events.iter().max_by_key(|event| (&event.last_timestamp, &event.metadata.name))?;
    let message = latest.message.as_deref()?;
    // Drop the start of the message, which names a different pod at each try.
    let cause = message.split_once(" is forbidden: ").map_or(message, |(_, cause)| cause);
    Some(format!("the Job's pod is refused: {}", with_setting(cause)))
}

#[cfg(test)]
mod tests {
    use BuildState::*;
    use serde_json::{Value, from_value, json};

    use super::*;

    fn pod(created: u8, status: Value) -> Arc<Pod> {
        let created = format!("2026-01-01T00:00:0{created}Z");
        from_value(
            json!({"metadata": {"name": "p", "creationTimestamp": created}, "status": status}),
        )
        .unwrap()
    }

    fn ended(created: u8, code: i32, message: &str) -> Arc<Pod> {
        let end = json!({"exitCode": code, "reason": "Error", "message": message});
        pod(created, json!({"containerStatuses": [{"state": {"terminated": end}}]}))
    }

    #[test]
    fn a_jobs_status_gives_the_builds_state() {
        let has = |type_| json!([{"type": type_, "status": "True"}]);
        for (status, alive, deleted) in [
            (json!({}), Prepared, Interrupted),
            (json!({"uncountedTerminatedPods": {}}), Building, Interrupted),
            (json!({"active": 1}), Building, Interrupted),
            (json!({"failed": 3}), Building, Interrupted),
            (json!({"failed": 4}), Failed, Failed),
            (json!({"conditions": has("Failed")}), Failed, Failed),
            (json!({"failed": 1, "conditions": has("FailureTarget")}), Failed, Failed),
            (json!({"succeeded": 1}), Succeeded, Succeeded),
            (
                json!({"succeeded": 1, "failed": 3, "conditions": has("Complete")}),
                Succeeded,
                Succeeded,
            ),
            (json!({"succeeded": 1, "conditions": has("SuccessCriteriaMet")}), Building, Building),
        ] {
            let of = |metadata| {
                state(&from_value(json!({"metadata": metadata, "status": status})).unwrap())
            };
            assert_eq!(of(json!({})), alive, "{status}");
            assert_eq!(
                of(json!({"deletionTimestamp": "2026-01-01T00:00:00Z"})),
                deleted,
                "{status}"
            );
        }
    }

    #[test]
    fn only_a_successful_pod_gives_the_digest() {
        let [a, b] = ["a", "b"].map(|digit| format!("sha256:{}", digit.repeat(64)));
        let (failed, good) = (ended(1, 1, &a), ended(2, 0, &format!("{b}\n")));
        assert_eq!(pushed_digest(&[failed.clone(), good]), Some(b.parse().unwrap()));
        assert_eq!(pushed_digest(&[failed, ended(2, 0, "../latest")]), None);
    }

    #[test]
    fn the_latest_failure_is_the_cause() {
        let (first, second) = (ended(1, 1, "first"), ended(2, 7, "noise\nno such package\n"));
        let cause = last_failure(&[second.clone(), first]).unwrap();
        let expected = "no such package\nThe build exited with 7 (Error). Its last lines:\nnoise\n";
        assert_eq!(cause, format!("{expected}no such package"));
        let evicted = pod(3, json!({"message": "low on ephemeral-storage"}));
        assert_eq!(last_failure(&[evicted, second]).unwrap(), "low on ephemeral-storage");
    }

    #[test]
    fn a_failed_steps_own_error_comes_first() {
        let (step, end) = ("STEP 2/2: RUN x", "Error: building at STEP \"RUN x\": exit status 3");
        for (printed, expected) in [("Error: no vim\n", "Error: no vim"), ("", end)] {
            let log = format!("{step}\n{printed}subprocess exited with status 3\n{end}\n");
            let cause = last_failure(&[ended(1, STEP_FAILED, &log)]).unwrap();
            assert!(
                cause.starts_with(&format!("{expected}\nA step of the Containerfile")),
                "{cause}"
            );
        }
    }

    #[test]
    fn a_pod_that_cannot_start_says_why() {
        let waiting = |state| pod(1, json!({"containerStatuses": [{"state": {"waiting": state}}]}));
        assert_eq!(holdup(&[waiting(json!({"reason": "ContainerCreating"}))]), None);
        let stuck = waiting(json!({"reason": "ErrImagePull", "message": "not found"}));
        assert_eq!(holdup(&[stuck]).unwrap(), "pod p cannot start: not found");
        let message = "1 Insufficient ephemeral-storage.";
        let full = json!({"type": "PodScheduled", "status": "False", "message": message});
        let cause = holdup(&[pod(1, json!({"conditions": [full]}))]).unwrap();
        assert!(cause.contains("ephemeral-storage. See --build-requests"), "{cause}");
    }
}
