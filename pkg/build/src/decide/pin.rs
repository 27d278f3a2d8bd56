//! Checks the policy's pin. It needs nothing of the build, since people pin when builds go wrong.

use std::collections::BTreeSet;

use kube::ResourceExt;
use machinist_api::os_build::MachineOSConfig;
use machinist_api::policy::{MachineOSPolicy, PIN_IN_EFFECT};
use machinist_image::{Reference, kargs};
use machinist_osconfig::selected_architecture;
use machinist_runtime::TaskStatus;

use super::Action;
use crate::image_check::{is_in_repository, maker, takes_push_login};
use crate::registry::{Maker, Task, TaskResult, Work};
use crate::signing::Signer;
use crate::snapshot::Snapshot;
use crate::state::BuildRecord;
use crate::status::{
    BASE_UNVERIFIED, CHECKING_PIN, ConditionValue, REGISTRY_UNAVAILABLE, TRUSTED_KEY_REMOVED,
};

/// The policy's condition `Pinned`, and the task that finds it out.
#[derive(Default)]
pub(crate) struct PinCheck {
    pub(crate) condition: Option<ConditionValue>,
    pub(crate) action: Option<Action>,
}

pub(crate) fn check_pin(snapshot: &Snapshot) -> PinCheck {
    let (Some(config), Some(policy)) = (snapshot.live_config(), &snapshot.policy) else {
        return PinCheck::default();
    };
    let Some(pin) = &policy.spec.pin else { return PinCheck::default() };
    let task = match task(snapshot, config, pin) {
        Ok(task) => task,
        Err(value) => return PinCheck { condition: Some(value), action: None },
    };
    let about = |cause: &str| format!("spec.pin: {pin}: {cause}");
    // Neither an outage nor a restart takes back what a check has found.
    let unless_checked = |reason, cause| {
        let stored =
            policy.pin_condition().filter(|it| it.status != "Unknown").map(ConditionValue::of);
        stored.unwrap_or_else(|| ConditionValue::doubts(reason, about(cause)))
    };
    let mut is_stale = false;
    let condition = match snapshot.tasks.get(&task.key()) {
        Some(TaskStatus::Done(TaskResult::Described { architectures, trusted_keys, time })) => {
            let period = snapshot.options.recheck_period;
            is_stale =
                !period.is_zero() && snapshot.now.duration_since(*time).unsigned_abs() >= period;
            match needed_architectures(snapshot, policy).difference(architectures).next() {
                None if strands_nodes(snapshot, config, pin, trusted_keys) => {
                    let ids = Vec::from_iter(trusted_keys.iter().cloned()).join(",");
                    let cause = format!(
                        "nodes that run it would refuse the pool's later images, since it trusts \
                         only the key {ids}, which no longer signs. Sign with that key again, or \
                         pin another image"
                    );
                    ConditionValue::denies(TRUSTED_KEY_REMOVED, about(&cause))
                }
                None if let Some((got, wanted)) = misordered(snapshot) => {
                    let cause = format!(
                        "nodes would get `{got}` instead of `{wanted}`, since bootc does not \
                         reorder the kernel arguments that a host has. Pin another image, or \
                         declare the arguments that you want"
                    );
                    ConditionValue::denies("KernelArgumentsRefused", about(&cause))
                }
                None => passed(snapshot, config, pin),
                Some(missing) => ConditionValue::denies(
                    "ArchitectureMissing",
                    about(&format!("it has no image for {missing}, which the pool needs")),
                ),
            }
        }
        Some(TaskStatus::Done(failure)) => {
            ConditionValue::denies("InvalidImage", about(&failure.clone().cause()))
        }
        Some(TaskStatus::Retrying(error)) if error.reason == REGISTRY_UNAVAILABLE => {
            unless_checked(error.reason, &error.message)
        }
        Some(TaskStatus::Retrying(error)) if error.reason == BASE_UNVERIFIED => {
            ConditionValue::denies("PinUnverified", about(&error.message))
        }
        Some(TaskStatus::Retrying(error)) => {
            ConditionValue::denies(error.reason, about(&error.message))
        }
        Some(TaskStatus::Running) | None => unless_checked(CHECKING_PIN, "asking the registry"),
    };
    // A task that is not asked for is forgotten, so the next sync checks again.
    let action = (!is_stale).then(|| Action::RunTask(Box::new(task)));
    PinCheck { condition: Some(condition), action }
}

/// The condition of a pin that may go to nodes. It says so if something else keeps it from them.
fn passed(snapshot: &Snapshot, config: &MachineOSConfig, pin: &str) -> ConditionValue {
    if !snapshot.has_follower {
        let name = config.name_any();
        let message = format!(
            "No node gets {pin} from machinist, since the pool has no rollout, and no \
             BootcNodePool follows MachineOSConfig {name}"
        );
        ConditionValue::holds("NoFollower", message)
    } else if snapshot.pool.as_ref().is_none_or(|pool| pool.spec.paused) {
        let message = format!("Nodes do not get {pin} while the pool is paused or absent");
        ConditionValue::holds("PoolPaused", message)
    } else {
        ConditionValue::holds(PIN_IN_EFFECT, format!("Nodes get {pin}, whatever is built"))
    }
}

fn misordered(snapshot: &Snapshot) -> Option<(String, String)> {
    let pinned = snapshot.pinned_arguments.as_ref()?;
    snapshot.arguments_in_use.iter().find_map(|held| kargs::misordered(held, pinned))
}

/// Whether the pin is an earlier image of the pool's that trusts none of the keys that still sign.
/// Keys that cannot be read now do not stop the way back.
fn strands_nodes(
    snapshot: &Snapshot,
    config: &MachineOSConfig,
    pin: &str,
    trusted: &BTreeSet<String>,
) -> bool {
    let Ok(signer) = &snapshot.signing.signer else { return false };
    let signing = signer.as_ref().map(Signer::key_ids).unwrap_or_default();
    !trusted.is_empty()
        && trusted.is_disjoint(&signing)
        && maker(config, pin) == Maker::Pool
        && pin.parse().is_ok_and(|pin| is_in_repository(config, &pin))
}

fn task(snapshot: &Snapshot, config: &MachineOSConfig, pin: &str) -> Result<Task, ConditionValue> {
    let image: Reference = (pin.parse())
        .map_err(|error| ConditionValue::denies("InvalidImage", format!("spec.pin: {error}")))?;
    let found = match takes_push_login(config, &image) {
        _ if let Err(verdict) = &snapshot.signing.signer
            && !is_in_repository(config, &image) =>
        {
            Err(verdict)
        }
        true => snapshot.push_access.as_ref().map(|access| (access, &access.push)),
        false => snapshot.access.as_ref().map(|access| (access, &access.pull)),
    };
    let (access, login) = found.map_err(|verdict| {
        ConditionValue::doubts(
            verdict.reason,
            format!("spec.pin cannot be checked: {}", verdict.message),
        )
    })?;
    Ok(Task { work: Work::CheckPin(login.at(image), maker(config, pin)), access: access.clone() })
}

/// What the pool's own images are built for or, if nothing narrows that, what its nodes have.
fn needed_architectures(snapshot: &Snapshot, policy: &MachineOSPolicy) -> BTreeSet<String> {
    let selected = snapshot.pool.as_deref().and_then(selected_architecture).map(str::to_owned);
    let of_job = match &snapshot.desired {
        Ok(desired) => Some(desired.foundation.architecture.clone()),
        Err(_) => snapshot.current().and_then(|it| BuildRecord::of(it)).map(|it| it.architecture),
    };
    match (selected.or(of_job).filter(|it| !it.is_empty()), &policy.spec.architectures) {
        (Some(only), _) => [only].into(),
        (None, Some(listed)) => listed.iter().cloned().collect(),
        (None, None) => snapshot.node_architectures.clone(),
    }
}
