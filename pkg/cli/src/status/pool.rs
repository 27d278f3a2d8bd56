//! What `status` says of one pool.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use machinist_api::conditions::{self, READY, STALLED};
use machinist_api::keys::CURRENT_BUILD;
use machinist_api::machineconfiguration::MachineConfigPool;
use machinist_api::os_build::{
    BASE_UPDATE_AVAILABLE, BuildState, MachineOSBuild, MachineOSConfig, WARNINGS,
};
use machinist_api::policy::{MachineOSPolicy, PIN_IN_EFFECT};
use serde::Serialize;

use super::health::{Health, State, cause};
use super::nodes::Node;
use super::rollout::Rollout;

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Pool {
    pub(super) name: String,
    #[serde(flatten)]
    pub(super) health: Health,
    /// What the current image leaves out, or does in a way that may surprise, and why a pin has
    /// no effect.
    pub(super) warnings: Vec<String>,
    pub(super) paused: bool,
    pub(super) created: Option<Timestamp>,
    pub(super) render: Option<String>,
    pub(super) build: Option<Build>,
    /// The latest that was built.
    pub(super) image: Option<String>,
    /// The image that nodes get instead.
    pub(super) pin: Option<String>,
    /// What is known of a newer base, or why nothing is.
    pub(super) base_update: Option<String>,
    /// `None` unless the rollout controller updates the pool's nodes.
    pub(super) rollout: Option<Rollout>,
}

#[derive(Debug, PartialEq, Serialize)]
pub(super) struct Build {
    pub(super) name: String,
    pub(super) state: &'static str,
    pub(super) since: Option<Timestamp>,
}

impl Pool {
    pub(super) fn of(
        pool: &MachineConfigPool,
        config: Option<&MachineOSConfig>,
        policy: Option<&MachineOSPolicy>,
        builds: &BTreeMap<String, MachineOSBuild>,
        nodes: Option<&[Arc<Node>]>,
    ) -> Self {
        let render = Some(pool.spec.configuration.name.clone()).filter(|name| !name.is_empty());
        let build = config.and_then(|config| builds.get(config.annotations().get(CURRENT_BUILD)?));
        let conditions = || pool.status.iter().flat_map(|status| &status.conditions);
        let of_config = |type_: &str| {
            config?.status.as_ref()?.conditions.iter().find(|condition| condition.type_ == type_)
        };
        let true_message =
            |type_| of_config(type_).filter(|c| c.status == "True").map(|c| c.message.as_str());
        let faults = conditions()
            .filter(|c| c.is_true() && (c.type_.ends_with("Degraded") || c.type_ == STALLED));
        let mut causes = Vec::new();
        for fault in faults.map(cause).chain(true_message(STALLED).map(str::to_owned)) {
            add_cause(&mut causes, fault);
        }
        let pin = policy.and_then(|policy| policy.spec.pin.clone());
        let pin_condition = policy.and_then(MachineOSPolicy::pin_condition);
        let pin_is = |status| pin_condition.filter(|condition| condition.status == status);
        let ended_badly = build
            .and_then(MachineOSBuild::state_condition)
            .filter(|(state, _)| *state > BuildState::Succeeded);
        if let (true, Some((_, condition))) = (causes.is_empty(), ended_badly) {
            causes.push(condition.message.clone());
        }
        causes.extend(pin_is("False").map(|refusal| refusal.message.clone()));
        // Such as a rollout that no controller runs.
        let of_policy = policy
            .filter(|it| it.spec.rollout.is_some())
            .and_then(|policy| conditions::find(&policy.status.as_ref()?.conditions, STALLED));
        if let Some(stalled) = of_policy.filter(|it| it.status == "True") {
            add_cause(&mut causes, stalled.message.clone());
        }
        let has_image = |config: &MachineOSConfig| {
            config.status.as_ref().and_then(|status| status.observed_generation)
                == config.metadata.generation
                && build.is_some_and(|build| {
                    Some(&build.spec.machine_config.name) == render.as_ref()
                        && build.image().is_some_and(|image| config.image() == Some(image))
                })
        };
        // OpenShift's own controller writes no Ready condition on a pool.
        let pool_ready = conditions().find(|condition| condition.type_ == READY);
        let is_rendered = render.is_some() && (pool_ready.is_none() || pool.is_ready());
        let unready = of_config(READY).filter(|condition| condition.status != "True");
        let awaits_pin = pin.is_some() && pin_is("True").is_none();
        let awaits_nodes = pool.has_rollout_status() && !pool_ready.is_some_and(|it| it.is_true());
        let state = if !causes.is_empty() {
            State::Degraded
        } else if is_rendered
            && config.is_none_or(has_image)
            && unready.is_none()
            && !awaits_pin
            && !awaits_nodes
        {
            State::Ready
        } else {
            causes.extend(pool_ready.filter(|condition| !condition.is_true()).map(cause));
            unready.iter().for_each(|condition| add_cause(&mut causes, condition.message.clone()));
            causes.extend(pin_is("Unknown").map(|wait| wait.message.clone()));
            State::Progressing
        };
        let idle_pin = pin_is("True").filter(|condition| condition.reason != PIN_IN_EFFECT);
        Self {
            name: pool.name_any(),
            health: Health { state, causes },
            warnings: true_message(WARNINGS)
                .into_iter()
                .flat_map(str::lines)
                .chain(idle_pin.map(|condition| condition.message.as_str()))
                .map(Into::into)
                .collect(),
            paused: pool.spec.paused,
            created: pool.creation_timestamp().map(|time| time.0),
            render,
            build: build.map(|build| Build {
                name: build.name_any(),
                state: build.state().map_or("Pending", BuildState::as_str),
                since: build
                    .state_condition()
                    .map(|(_, c)| c.last_transition_time.0)
                    .or(build.creation_timestamp().map(|time| time.0)),
            }),
            image: config.and_then(MachineOSConfig::image).map(str::to_owned),
            pin,
            base_update: of_config(BASE_UPDATE_AVAILABLE)
                .filter(|condition| condition.status != "False")
                .map(|condition| condition.message.clone()),
            rollout: pool.has_rollout_status().then(|| Rollout::of(pool, nodes)),
        }
    }
}

/// Several conditions often give one cause, or quote it.
fn add_cause(causes: &mut Vec<String>, new: String) {
    if !causes.iter().any(|known| known.contains(&new) || new.contains(known)) {
        causes.push(new);
    }
}
