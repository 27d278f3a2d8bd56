//! What a MachineOSConfig and its pool say about the build that they are waiting for.

use k8s_openapi::jiff::Timestamp;
use kube::{Resource, ResourceExt};
use machinist_api::conditions::{self, Update};
use machinist_api::machineconfiguration::MachineConfigPool;
use machinist_api::os_build::{
    MachineOSBuild, MachineOSConfig, MachineOSConfigStatus, ResourceReference,
};

use crate::names;
use crate::state::SEEDED_REASON;

pub(crate) const READY: &str = "Ready";
pub(crate) const IMAGE_BUILD_DEGRADED: &str = "ImageBuildDegraded";

/// Conditions may hold 32 KiB, but the pool's and the config's quote the build's.
const MAX_MESSAGE: usize = 8192;

/// Why a build cannot go on for now.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Problem {
    pub(crate) reason: &'static str,
    pub(crate) message: String,
}

impl Problem {
    pub(crate) fn new(reason: &'static str, message: impl ToString) -> Self {
        Self { reason, message: bounded(message.to_string()) }
    }
}

/// How far a config is from the image that it asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Progress {
    /// For the pool, whose own conditions say more.
    Waiting(Problem),
    /// With what is going on.
    Building(String),
    /// Tried again until the problem is gone.
    Blocked(Problem),
    /// The target has the image, and the registry is known to hold it.
    Ready,
    /// The target has failed, and is not tried again.
    Failed,
    Interrupted,
}

pub(crate) fn bounded(mut message: String) -> String {
    if message.len() > MAX_MESSAGE {
        message.truncate(message.floor_char_boundary(MAX_MESSAGE));
        message.push('…');
    }
    message
}

/// The name of a build, and the reason and message of its true condition.
fn verdict(build: Option<&MachineOSBuild>) -> (String, &str, &str) {
    let condition = build.and_then(MachineOSBuild::state_condition).map(|(_, condition)| condition);
    let (reason, message) = condition.map_or(("", ""), |c| (&c.reason, &c.message));
    (build.map(ResourceExt::name_any).unwrap_or_default(), reason, message)
}

pub(crate) fn config_status(
    config: &MachineOSConfig,
    target: Option<&MachineOSBuild>,
    progress: &Progress,
    now: Timestamp,
) -> MachineOSConfigStatus {
    let mut status = config.status.clone().unwrap_or_default();
    let mut set = |type_: &str, is_true: bool, reason: &str, message: String| {
        let observed_generation = config.metadata.generation;
        let update = Update { type_, is_true, reason, message: &message, observed_generation };
        conditions::set(&mut status.conditions, update, now);
    };

    let (name, _, message) = verdict(target);
    let ended = format!("MachineOSBuild {name}: {message}");
    let retry = format!("To try again, set the annotation {}", names::REBUILD);
    let (reason, message) = match progress {
        Progress::Waiting(problem) | Progress::Blocked(problem) => {
            (problem.reason, problem.message.clone())
        }
        Progress::Building(activity) => ("Building", activity.clone()),
        Progress::Ready => ("ImageBuilt", ended),
        Progress::Failed => ("BuildFailed", ended),
        Progress::Interrupted => ("BuildInterrupted", format!("{ended}. {retry}")),
    };
    set(READY, *progress == Progress::Ready, reason, message);

    let image = target.and_then(MachineOSBuild::image).filter(|_| *progress == Progress::Ready);
    if let Some(image) = image {
        if verdict(target).1 == SEEDED_REASON {
            let message = format!("MachineOSConfig seeded with pre-built image \"{image}\"");
            set("Seeded", true, SEEDED_REASON, message);
        }
        status.current_image_pull_spec = Some(image.to_owned());
        status.machine_os_build = Some(ResourceReference {
            group: MachineOSBuild::group(&()).into(),
            resource: MachineOSBuild::plural(&()).into(),
            namespace: None,
            name,
        });
    }
    if target.is_some() {
        status.observed_generation = status.observed_generation.max(config.metadata.generation);
    }
    status
}

/// The pool's `ImageBuildDegraded`, as whether it is true, its reason and its message. `None`
/// leaves it as it is.
pub(crate) fn pool_condition(
    pool: &MachineConfigPool,
    target: Option<&MachineOSBuild>,
    progress: &Progress,
) -> Option<(bool, &'static str, String)> {
    let name = pool.name_any();
    let healthy = pool.condition(IMAGE_BUILD_DEGRADED).is_some_and(|c| c.status == "False");
    match progress {
        Progress::Waiting(_) | Progress::Interrupted => None,
        Progress::Building(_) if healthy => None,
        Progress::Building(_) => {
            Some((false, "Building", format!("Build started for pool {name}")))
        }
        Progress::Ready => {
            Some((false, "BuildSuccess", format!("Build succeeded for pool {name}")))
        }
        Progress::Blocked(Problem { reason, message }) => {
            Some((true, reason, format!("Cannot build OS image for pool {name}: {message}")))
        }
        Progress::Failed => {
            let (build, reason, message) = verdict(target);
            let message = format!(
                "Failed to build OS image for pool {name} (MachineOSBuild: {build}): {reason}: {message}"
            );
            Some((true, "BuildFailed", message))
        }
    }
}
