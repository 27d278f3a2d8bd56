//! The status of a build, which only moves forward.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use machinist_api::conditions::{self, Update};
use machinist_api::os_build::{
    BuildState, Builder, MachineOSBuild, MachineOSBuildStatus, ResourceReference, WARNINGS,
};

use crate::objects::Job;
use crate::state::BuildRecord;
use crate::status::bounded;

/// A build's move to a state.
#[derive(Clone, Debug)]
pub(crate) enum BuildTransition {
    Prepared,
    Building,
    Built {
        image: String,
        warnings: Vec<String>,
    },
    /// The build reuses the current image, so it has no start or end time.
    Reused {
        image: String,
    },
    Seeded {
        image: String,
    },
    Failed {
        cause: String,
    },
    Interrupted,
}

pub(crate) const SEEDED_REASON: &str = "PreBuiltImageSeeded";
/// The first release listed the warnings in the message of `Succeeded`, after these words.
pub(crate) const WARNINGS_IN_MESSAGE: &str = ", with warnings: ";

impl BuildTransition {
    pub(crate) fn state(&self) -> BuildState {
        match self {
            Self::Prepared => BuildState::Prepared,
            Self::Building => BuildState::Building,
            Self::Built { .. } | Self::Reused { .. } | Self::Seeded { .. } => BuildState::Succeeded,
            Self::Failed { .. } => BuildState::Failed,
            Self::Interrupted => BuildState::Interrupted,
        }
    }

    /// The reason and message of the condition for `state`. `job_reason` is empty without a Job.
    fn wording(&self, state: BuildState, job_reason: &str) -> (&'static str, String) {
        let (reason, message) = match state {
            BuildState::Prepared => ("Prepared", "Build Prepared and Pending"),
            BuildState::Building => ("Building", "Image Build In Progress"),
            BuildState::Succeeded => ("Ready", "Build Ready"),
            BuildState::Failed => ("Failed", "Build Failed"),
            BuildState::Interrupted => ("Interrupted", "Build Interrupted"),
        };
        match (self, state) {
            (Self::Seeded { image }, BuildState::Succeeded) => {
                (SEEDED_REASON, format!("Pre-built image \"{image}\" successfully seeded"))
            }
            (Self::Seeded { .. }, _) => (SEEDED_REASON, "Skipped: using pre-built image".into()),
            (Self::Failed { cause }, BuildState::Failed) => (reason, cause.clone()),
            _ if state == self.state() && !job_reason.is_empty() => {
                (reason, format!("{message}. Its Job was started for {job_reason}"))
            }
            _ => (reason, message.to_owned()),
        }
    }
}

/// The build's status after `transition`, or `None` if that changes nothing.
pub(crate) fn advance(
    build: &MachineOSBuild,
    transition: &BuildTransition,
    job: Option<&Job>,
    now: Timestamp,
) -> Option<MachineOSBuildStatus> {
    let (before, state) = (build.state(), transition.state());
    if before.is_some_and(BuildState::has_ended) {
        return None;
    }
    // The API keeps whole seconds.
    let now = Timestamp::from_second(now.as_second()).unwrap_or(now);
    let mut status = build.status.clone().unwrap_or_default();
    if let Some(job) = job {
        let job = ResourceReference {
            group: "batch".into(),
            resource: "jobs".into(),
            namespace: job.metadata.namespace.clone(),
            name: job.metadata.name.clone().unwrap_or_default(),
        };
        status.builder = Some(Builder { image_builder_type: "Job".into(), job: Some(job) });
    }
    // The Job may come after the build is prepared, which changes that condition's message.
    if before <= Some(state) {
        let record = job.and_then(|_| BuildRecord::of(build)).unwrap_or_default();
        for each in BuildState::ALL {
            let (reason, message) = transition.wording(each, &record.job_reason);
            let (type_, message) = (each.as_str(), &bounded(message));
            let update = Update {
                type_,
                is_true: each == state,
                reason,
                message,
                observed_generation: None,
            };
            conditions::set(&mut status.conditions, update, now);
        }
    }
    if let BuildTransition::Built { warnings, .. } = transition
        && !warnings.is_empty()
    {
        let (reason, message) = ("ConfigWarning", &bounded(warnings.join("\n")));
        let update =
            Update { type_: WARNINGS, is_true: true, reason, message, ..Update::default() };
        conditions::set(&mut status.conditions, update, now);
    }
    if let BuildTransition::Built { image, .. }
    | BuildTransition::Reused { image }
    | BuildTransition::Seeded { image } = transition
    {
        status.digested_image_push_spec = Some(image.clone());
    }
    if !matches!(transition, BuildTransition::Reused { .. }) {
        let job_start = job.and_then(|job| job.metadata.creation_timestamp.clone());
        let start = status.build_start.get_or_insert(job_start.unwrap_or(Time(now))).0;
        if state.has_ended() {
            let earliest = start.saturating_add(SignedDuration::from_secs(1)).unwrap_or(now);
            status.build_end.get_or_insert(Time(now.max(earliest)));
        }
    }
    (build.status.as_ref() != Some(&status)).then_some(status)
}

/// The warnings about a successful build's image, one on each line.
pub(crate) fn warnings(build: &MachineOSBuild) -> Option<&str> {
    match conditions::find(&build.status.as_ref()?.conditions, WARNINGS) {
        Some(condition) => Some(&condition.message),
        None => Some(build.state_condition()?.1.message.split_once(WARNINGS_IN_MESSAGE)?.1),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn transition(index: usize) -> BuildTransition {
        let image = || "example.com/os@sha256:0".to_owned();
        match index {
            0 => BuildTransition::Prepared,
            1 => BuildTransition::Building,
            2 => BuildTransition::Built { image: image(), warnings: vec!["é".repeat(40_000)] },
            3 => BuildTransition::Reused { image: image() },
            4 => BuildTransition::Seeded { image: image() },
            5 => BuildTransition::Failed { cause: "no".into() },
            _ => BuildTransition::Interrupted,
        }
    }

    proptest! {
        /// These are the CRD's rules, under a clock that may also jump back.
        #[test]
        fn any_transitions_in_any_order_give_a_valid_status(
            steps in prop::collection::vec((0..7usize, 0..3_000i64), 1..8)
        ) {
            let mut build = MachineOSBuild::new("b", Default::default());
            for (index, millis) in steps {
                let (before, now) = (build.clone(), Timestamp::from_millisecond(millis).unwrap());
                let Some(status) = advance(&build, &transition(index), None, now) else { continue };
                build.status = Some(status.clone());

                prop_assert!(!before.state().is_some_and(BuildState::has_ended));
                prop_assert!(before.state() < build.state());
                let more = usize::from(warnings(&build).is_some());
                prop_assert_eq!((status.conditions.len(), more == 1), (5 + more, index == 2));
                prop_assert_eq!(status.conditions.iter().filter(|c| c.status == "True").count(), 1 + more);
                prop_assert!(status.conditions.iter().all(|c| c.message.len() <= 32768));
                prop_assert_eq!(build.image().is_some(), (2..=4).contains(&index));
                if let Some(start) = before.status.and_then(|status| status.build_start) {
                    prop_assert_eq!(Some(start), status.build_start.clone());
                }
                if let Some(end) = status.build_end {
                    prop_assert!(status.build_start.unwrap().0.as_second() < end.0.as_second());
                }
                prop_assert_eq!(advance(&build, &transition(index), None, now), None);
            }
        }
    }
}
