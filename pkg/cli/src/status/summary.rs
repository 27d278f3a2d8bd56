//! From the cluster's objects to what `status` says. Its serialised form is `-o json`.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::DynamicObject;
use machinist_api::conditions::{READY, STALLED};
use machinist_api::keys::CURRENT_BUILD;
use machinist_api::machineconfiguration::MachineConfigPool;
use machinist_api::os_build::{BuildState, MachineOSBuild, MachineOSConfig, WARNINGS};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::components::{cause, config_observer, resource_override};
use super::{Part, Reading};

pub(super) struct Observed(pub(super) BTreeMap<Part, Reading>);

impl Observed {
    fn covers(&self, part: Part) -> bool {
        self.0.contains_key(&part)
    }

    pub(super) fn objects(&self, part: Part) -> &[DynamicObject] {
        self.0.get(&part).and_then(|reading| reading.as_deref().ok()).unwrap_or_default()
    }

    pub(super) fn errors(&self, parts: &[Part]) -> Vec<String> {
        parts.iter().filter_map(|part| self.0.get(part)?.as_ref().err().cloned()).collect()
    }

    fn decode<K: DeserializeOwned>(
        &self,
        part: Part,
        errors: &mut Vec<String>,
    ) -> BTreeMap<String, K> {
        errors.extend(self.errors(&[part]));
        let decode = |object: &DynamicObject| match serde_json::from_value(json!(object)) {
            Ok(decoded) => Some((object.name_any(), decoded)),
            Err(error) => {
                errors.push(format!("cannot decode {}: {error}", object.name_any()));
                None
            }
        };
        self.objects(part).iter().filter_map(decode).collect()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub(super) enum State {
    Ready,
    Progressing,
    Degraded,
    /// The objects that would give it work do not exist.
    Idle,
    /// Its objects could not be read.
    Unknown,
}

/// What `--controllers` leaves out is `None`.
#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Summary {
    pub(super) pools: Option<Vec<Pool>>,
    /// What concerns no one pool: unreadable objects, and MachineOSConfigs without a pool.
    pub(super) pool_problems: Vec<String>,
    pub(super) resource_override: Option<Health>,
    pub(super) config_observer: Option<Health>,
    pub(super) leader: Leader,
}

#[derive(Debug, PartialEq, Serialize)]
pub(super) struct Health {
    pub(super) state: State,
    pub(super) causes: Vec<String>,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Pool {
    pub(super) name: String,
    #[serde(flatten)]
    pub(super) health: Health,
    /// What the current image leaves out, or does in a way that may surprise.
    pub(super) warnings: Vec<String>,
    pub(super) paused: bool,
    pub(super) created: Option<Timestamp>,
    pub(super) render: Option<String>,
    pub(super) build: Option<Build>,
    pub(super) image: Option<String>,
}

#[derive(Debug, PartialEq, Serialize)]
pub(super) struct Build {
    pub(super) name: String,
    pub(super) state: &'static str,
    pub(super) since: Option<Timestamp>,
}

#[derive(Debug, PartialEq, Serialize)]
pub(super) struct Leader {
    #[serde(flatten)]
    pub(super) health: Health,
    pub(super) holder: Option<String>,
    pub(super) since: Option<Timestamp>,
}

impl Summary {
    pub(super) fn of(observed: &Observed, now: Timestamp) -> Self {
        let mut problems = Vec::new();
        let configs = observed.decode::<MachineOSConfig>(Part::OsConfigs, &mut problems);
        let builds = observed.decode(Part::Builds, &mut problems);
        let knows_builds = problems.is_empty();
        let pools = observed.decode::<MachineConfigPool>(Part::Pools, &mut problems);
        let mut configs: BTreeMap<_, _> = configs
            .values()
            .map(|config| (config.spec.machine_config_pool.name.as_str(), config))
            .collect();
        let mut pools: Vec<_> = pools
            .iter()
            .map(|(name, pool)| Pool::of(pool, configs.remove(&**name), &builds))
            .collect();
        for pool in
            pools.iter_mut().filter(|pool| !knows_builds && pool.health.state != State::Degraded)
        {
            pool.health.state = State::Unknown;
        }
        if problems.is_empty() {
            problems.extend(configs.iter().map(|(pool, config)| {
                format!(
                    "MachineOSConfig {} waits for the pool {pool}, which does not exist",
                    config.name_any()
                )
            }));
        }
        Self {
            pools: observed.covers(Part::Pools).then_some(pools),
            pool_problems: problems,
            resource_override: observed
                .covers(Part::Overrides)
                .then(|| resource_override(observed)),
            config_observer: observed.covers(Part::SinkResource).then(|| config_observer(observed)),
            leader: Leader::of(observed, now),
        }
    }

    /// The parts that need a person's attention.
    pub(super) fn faults(&self) -> Vec<String> {
        let is_faulty = |health: &Health| matches!(health.state, State::Degraded | State::Unknown);
        let pools = self.pools.iter().flatten().filter(|pool| is_faulty(&pool.health));
        let others = [
            ("the pools", !self.pool_problems.is_empty()),
            ("the resource override", self.resource_override.iter().any(is_faulty)),
            ("the config observer", self.config_observer.iter().any(is_faulty)),
            ("the leader", self.leader.health.state != State::Ready),
        ];
        let others = others.into_iter().filter(|(_, fails)| *fails).map(|(part, _)| part.into());
        pools.map(|pool| format!("pool {}", pool.name)).chain(others).collect()
    }
}

impl Pool {
    fn of(
        pool: &MachineConfigPool,
        config: Option<&MachineOSConfig>,
        builds: &BTreeMap<String, MachineOSBuild>,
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
        let ended_badly = build
            .and_then(MachineOSBuild::state_condition)
            .filter(|(state, _)| *state > BuildState::Succeeded);
        if let (true, Some((_, condition))) = (causes.is_empty(), ended_badly) {
            causes.push(condition.message.clone());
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
        let state = if !causes.is_empty() {
            State::Degraded
        } else if is_rendered && config.is_none_or(has_image) && unready.is_none() {
            State::Ready
        } else {
            causes.extend(pool_ready.filter(|condition| !condition.is_true()).map(cause));
            unready.iter().for_each(|condition| add_cause(&mut causes, condition.message.clone()));
            State::Progressing
        };
        Self {
            name: pool.name_any(),
            health: Health { state, causes },
            warnings: true_message(WARNINGS)
                .into_iter()
                .flat_map(str::lines)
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
        }
    }
}

/// Several conditions often give one cause, or quote it.
fn add_cause(causes: &mut Vec<String>, new: String) {
    if !causes.iter().any(|known| known.contains(&new) || new.contains(known)) {
        causes.push(new);
    }
}
