//! What a MachineOSConfig, its policy and its pool say about a verdict. Every function is pure.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use k8s_openapi::jiff::Timestamp;
use kube::{Resource, ResourceExt};
use machinist_api::conditions::{self, State, Update, Verdict};
use machinist_api::keys;
use machinist_api::machineconfiguration::MachineConfigPool;
use machinist_api::os_build::{
    MachineOSBuild, MachineOSConfig, MachineOSConfigStatus, ResourceReference, WARNINGS,
};
use machinist_api::policy::{MachineOSPolicy, MachineOSPolicyStatus, PINNED};
use machinist_osconfig::Schedule;
use machinist_runtime::RetryableError;

use crate::transition::{self, SEEDED_REASON};

pub(crate) const IMAGE_BUILD_DEGRADED: &str = "ImageBuildDegraded";

pub(crate) const IMAGE_BUILT: &str = "ImageBuilt";
pub(crate) const BUILDING: &str = "Building";
pub(crate) const BUILD_FAILED: &str = "BuildFailed";
pub(crate) const BUILD_INTERRUPTED: &str = "BuildInterrupted";
pub(crate) const WAITING_FOR_POOL: &str = "WaitingForPool";
pub(crate) const POOL_DEGRADED: &str = "PoolDegraded";
pub(crate) const API_UNAVAILABLE: &str = "ApiUnavailable";
pub(crate) const BASE_UNVERIFIED: &str = "BaseUnverified";
pub(crate) const SIGNATURE_REFUSED: &str = "SignatureRefused";
pub(crate) const TRUSTED_KEY_REMOVED: &str = "TrustedKeyRemoved";
pub(crate) const REGISTRY_UNAVAILABLE: &str = "RegistryUnavailable";
pub(crate) const WAITING_FOR_MINIMUM_AGE: &str = "WaitingForMinimumAge";
pub(crate) const CHECKING_PIN: &str = "CheckingPin";

/// Conditions may hold 32 KiB, but the pool's and the config's quote the build's.
const MAX_MESSAGE: usize = 8192;

pub(crate) fn bounded(mut message: String) -> String {
    if message.len() > MAX_MESSAGE {
        message.truncate(message.floor_char_boundary(MAX_MESSAGE));
        message.push('…');
    }
    message
}

/// What a condition should say that, unlike those of a [`Verdict`], may be `Unknown`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ConditionValue {
    status: String,
    pub(crate) reason: String,
    pub(crate) message: String,
}

impl ConditionValue {
    fn new(status: &str, reason: &str, message: impl Into<String>) -> Self {
        Self { status: status.into(), reason: reason.into(), message: bounded(message.into()) }
    }

    /// The condition is `True`.
    pub(crate) fn holds(reason: &str, message: impl Into<String>) -> Self {
        Self::new("True", reason, message)
    }

    /// The condition is `False`.
    pub(crate) fn denies(reason: &str, message: impl Into<String>) -> Self {
        Self::new("False", reason, message)
    }

    /// The condition is `Unknown`.
    pub(crate) fn doubts(reason: &str, message: impl Into<String>) -> Self {
        Self::new("Unknown", reason, message)
    }

    /// What a stored condition says.
    pub(crate) fn of(Condition { status, reason, message, .. }: &Condition) -> Self {
        Self { status: status.clone(), reason: reason.clone(), message: message.clone() }
    }

    pub(crate) fn is_true(&self) -> bool {
        self.status == "True"
    }
}

/// Sets the condition of this type, or with `None` removes it.
pub(crate) fn set_condition(
    list: &mut Vec<Condition>,
    type_: &str,
    value: Option<&ConditionValue>,
    observed_generation: Option<i64>,
    now: Timestamp,
) {
    let Some(ConditionValue { status, reason, message }) = value.cloned() else {
        conditions::remove(list, type_);
        return;
    };
    let unchanged = conditions::find(list, type_).filter(|old| old.status == status);
    let last_transition_time = unchanged.map_or(Time(now), |old| old.last_transition_time.clone());
    let type_ = type_.to_owned();
    let new =
        Condition { type_, status, reason, message, last_transition_time, observed_generation };
    match list.iter_mut().find(|old| old.type_ == new.type_) {
        Some(old) => *old = new,
        None => list.push(new),
    }
}

pub(crate) fn building(activity: String) -> Verdict {
    Verdict::reconciling(BUILDING, activity)
}

/// The verdict for a task that is retried. An outage is `Reconciling`. A refusal is `Stalled`,
/// since it usually needs the user's help.
pub(crate) fn retrying(RetryableError { reason, message, .. }: &RetryableError) -> Verdict {
    match *reason {
        REGISTRY_UNAVAILABLE | "SourceUnavailable" => Verdict::reconciling(reason, message),
        _ => Verdict::stalled(reason, message),
    }
}

/// Whether the build is blocked by a cause that is retried until somebody fixes it.
pub(crate) fn is_blocked(verdict: &Verdict) -> bool {
    let others = [
        IMAGE_BUILT,
        BUILDING,
        BUILD_FAILED,
        BUILD_INTERRUPTED,
        WAITING_FOR_POOL,
        POOL_DEGRADED,
        API_UNAVAILABLE,
    ];
    !others.contains(&verdict.reason)
}

/// The config's status. It takes the wanted build's image only with a verdict of `Ready`.
pub(crate) fn config_status(
    config: &MachineOSConfig,
    wanted: Option<&MachineOSBuild>,
    verdict: &Verdict,
    now: Timestamp,
) -> MachineOSConfigStatus {
    let (mut status, generation) =
        (config.status.clone().unwrap_or_default(), config.metadata.generation);
    conditions::set_verdict(&mut status.conditions, verdict, generation, now);
    // OpenShift's CRD refuses a decrease, which a restored backup can ask for.
    status.observed_generation = status.observed_generation.max(generation);
    let Some((build, image)) = wanted.and_then(|build| Some((build, build.image()?))) else {
        return status;
    };
    if verdict.state != State::Ready {
        return status;
    }

    let mut set = |type_, is_true, reason, message: &str| {
        let update = Update { type_, is_true, reason, message, observed_generation: generation };
        conditions::set(&mut status.conditions, update, now);
    };
    match transition::warnings(build) {
        Some(warnings) => set(WARNINGS, true, "ConfigWarning", warnings),
        None => set(WARNINGS, false, "NoWarnings", ""),
    }
    if build.labels().contains_key(keys::PRE_BUILT) {
        let message = format!("MachineOSConfig seeded with pre-built image \"{image}\"");
        set("Seeded", true, SEEDED_REASON, &message);
    }
    status.current_image_pull_spec = Some(image.to_owned());
    status.machine_os_build = Some(ResourceReference {
        group: MachineOSBuild::group(&()).into(),
        resource: MachineOSBuild::plural(&()).into(),
        namespace: None,
        name: build.name_any(),
    });
    status
}

/// A policy is in effect when its pool's image follows it, so it has the config's verdict, unless
/// its pin has not passed or its rollout cannot run. The pool's status reports on the nodes.
pub(crate) fn policy_status(
    policy: &MachineOSPolicy,
    verdict: &Verdict,
    pin: Option<&ConditionValue>,
    of_rollout: Option<&Verdict>,
    now: Timestamp,
) -> MachineOSPolicyStatus {
    let mut status = policy.status.clone().unwrap_or_default();
    status.observed_generation = policy.metadata.generation;
    let of_pin = pin.and_then(|pin| match pin.status.as_str() {
        "True" => None,
        "False" => Some(Verdict::stalled("PinRefused", &pin.message)),
        _ => Some(Verdict::reconciling(CHECKING_PIN, &pin.message)),
    });
    let verdict = of_rollout.or(of_pin.as_ref()).unwrap_or(verdict);
    conditions::set_verdict(&mut status.conditions, verdict, status.observed_generation, now);
    set_condition(&mut status.conditions, PINNED, pin, status.observed_generation, now);
    status
}

/// Why a policy's `rollout` is not in effect.
pub(crate) fn rollout_verdict(
    policy: &MachineOSPolicy,
    pool: Option<&MachineConfigPool>,
    has_controller: bool,
) -> Option<Verdict> {
    let rollout = policy.spec.rollout.as_ref()?;
    if !has_controller {
        let message = "spec.rollout has no effect, since the rollout controller does not run. Set \
                       the chart's rollout.enabled, or add rollout to --controllers";
        return Some(Verdict::stalled("RolloutDisabled", message));
    }
    if let Err(error) = Schedule::parse(&rollout.windows) {
        return Some(Verdict::stalled("InvalidWindow", error));
    }
    // Otherwise the pool and the policy would both be ready for a moment, before any node is.
    let message = "The pool's status does not describe its nodes yet";
    let is_unseen = pool.is_some_and(|pool| !pool.has_rollout_status());
    is_unseen.then(|| Verdict::reconciling("RolloutStarting", message))
}

/// The pool's `ImageBuildDegraded`, as whether it is true, its reason and its message. `None`
/// leaves it as it is.
pub(crate) fn pool_condition(
    pool: &MachineConfigPool,
    verdict: &Verdict,
) -> Option<(bool, &'static str, String)> {
    let (name, Verdict { reason, message, .. }) = (pool.name_any(), verdict);
    let is_healthy = pool.condition(IMAGE_BUILD_DEGRADED).is_some_and(|it| it.status == "False");
    match *reason {
        BUILDING if !is_healthy => {
            Some((false, BUILDING, format!("Build started for pool {name}")))
        }
        IMAGE_BUILT => Some((false, "BuildSuccess", format!("Build succeeded for pool {name}"))),
        _ if *reason == BUILD_FAILED || is_blocked(verdict) => {
            Some((true, reason, message.clone()))
        }
        _ => None,
    }
}
