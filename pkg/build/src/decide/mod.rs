//! What to do about one MachineOSConfig. Every function here is pure.
//!
//! [`decide`] takes the wanted build as far as it can go. After the status is written, [`cleanup`]
//! records the result and removes what is no longer wanted. [`base_update`] and [`check_pin`] each
//! give a condition of their own, whatever state the build is in.

mod action;
mod base;
mod base_updates;
mod build;
mod cleanup;
mod create;
mod job;
mod pin;
mod signatures;
#[cfg(test)]
mod tests;
mod verify;
mod wanted;

use std::time::Duration;

use kube::ResourceExt;
use machinist_api::conditions::{State, Verdict};
use machinist_api::keys;
use machinist_api::machineconfiguration::RENDER_DEGRADED;
use machinist_api::os_build::{BuildState, MachineOSConfig};
use machinist_runtime::TaskStatus;

pub(crate) use self::action::Action;
pub(crate) use self::base_updates::{base_update, wanted_poll};
pub(crate) use self::cleanup::cleanup;
pub(crate) use self::pin::check_pin;
pub(crate) use self::wanted::wanted_build;
use crate::desired::Desired;
use crate::registry::{Task, TaskResult};
use crate::snapshot::Snapshot;
use crate::state::{BaseRecord, UnnamedInputs};
use crate::status::{self, BUILD_FAILED, BUILD_INTERRUPTED, POOL_DEGRADED, WAITING_FOR_POOL};

/// The next actions, and the config's verdict after them.
#[derive(Default)]
pub(crate) struct Decision {
    pub(crate) actions: Vec<Action>,
    /// `None` asks for another decision, once the actions have changed the snapshot.
    pub(crate) verdict: Option<Verdict>,
    /// When to look again, for a change that no watch reports.
    pub(crate) wake_after: Option<Duration>,
}

impl From<Action> for Decision {
    fn from(action: Action) -> Self {
        Self { actions: vec![action], ..Self::default() }
    }
}

impl From<Verdict> for Decision {
    fn from(verdict: Verdict) -> Self {
        Self { verdict: Some(verdict), ..Self::default() }
    }
}

impl Decision {
    fn and(mut self, action: Action) -> Self {
        self.actions.push(action);
        self
    }
}

/// A step's result, or else the decision that ends this round.
type Step<T> = Result<T, Decision>;

/// A snapshot of a config whose inputs all exist.
struct View<'a> {
    snapshot: &'a Snapshot,
    config: &'a MachineOSConfig,
    desired: &'a Desired,
    base: BaseRecord,
}

impl<'a> View<'a> {
    fn new(snapshot: &'a Snapshot, config: &'a MachineOSConfig) -> Result<Self, Verdict> {
        let desired = snapshot.desired.as_ref().map_err(Clone::clone)?;
        Ok(Self { snapshot, config, desired, base: base::wanted_record(snapshot, config, desired) })
    }

    fn unnamed_inputs(&self) -> UnnamedInputs<'_> {
        UnnamedInputs(&self.desired.foundation, &self.base.rebuild)
    }
}

/// The next steps towards the image that `config` asks for.
pub(crate) fn decide(snapshot: &Snapshot, config: &MachineOSConfig) -> Decision {
    let mut decision = match View::new(snapshot, config) {
        Ok(view) => pursue(&view).map_or_else(|decision| decision, Decision::from),
        Err(verdict) => verdict.into(),
    };
    if let (Some(verdict), Some(pool)) = (&mut decision.verdict, &snapshot.pool) {
        // While the pool is stalled or rendering, its render lacks a change, so no image is ready.
        let holds = |type_| pool.condition(type_).is_some_and(|condition| condition.is_true());
        if let Some(cause) = pool.stalled() {
            let message = format!("Pool {} is {RENDER_DEGRADED}: {cause}", pool.name_any());
            *verdict = Verdict::stalled(POOL_DEGRADED, message);
        } else if holds(RENDER_DEGRADED) || pool.is_rendering() && verdict.state == State::Ready {
            let message = format!("Pool {} is being rendered", pool.name_any());
            *verdict = Verdict::reconciling(WAITING_FOR_POOL, message);
        }
    }
    decision
}

fn pursue(view: &View) -> Step<Verdict> {
    base::record(view)?;
    signatures::check(view)?;
    let Some(build) = wanted::find(view) else { return Err(create::next_build(view)?) };
    let name = build.name_any();
    let Some((state, end)) = build.state_condition().filter(|(state, _)| state.has_ended()) else {
        return Err(build::advance(view, build)?);
    };
    if let Some(annotations) = view.unnamed_inputs().missing_from(build) {
        return Err(Action::AnnotateBuild(build.clone(), annotations).into());
    }
    Ok(match state {
        BuildState::Succeeded => {
            if !view.snapshot.is_current(build) {
                create::check_kernel_arguments(view)?;
            }
            verify::confirm_image(view, build)?
        }
        BuildState::Failed => {
            Verdict::stalled(BUILD_FAILED, format!("{}\n(MachineOSBuild {name})", end.message))
        }
        _ => Verdict::stalled(
            BUILD_INTERRUPTED,
            format!(
                "The Job of MachineOSBuild {name} was deleted. To try again, set the annotation {}",
                keys::REBUILD
            ),
        ),
    })
}

/// A task's result, or else the decision to keep it running. `activity` says what it is doing.
fn result_of(snapshot: &Snapshot, task: Task, activity: String) -> Step<TaskResult> {
    let verdict = match snapshot.tasks.get(&task.key()) {
        Some(TaskStatus::Done(result)) => return Ok(result.clone()),
        Some(TaskStatus::Retrying(error)) => status::retrying(error),
        Some(TaskStatus::Running) | None => status::building(activity),
    };
    Err(Decision::from(verdict).and(Action::RunTask(Box::new(task))))
}
