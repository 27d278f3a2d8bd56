//! From the cluster's objects to what `status` says. Its serialised form is `-o json`.

use std::collections::BTreeMap;

use k8s_openapi::api::coordination::v1::LeaseSpec;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::DynamicObject;
use machinist_api::machineconfiguration::{Condition, MachineConfigPool};
use machinist_api::os_build::{BuildState, MachineOSBuild, MachineOSConfig};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Part, Reading};

const CURRENT_BUILD: &str = "machineconfiguration.openshift.io/current-machine-os-build";

pub(super) struct Observed(pub(super) BTreeMap<Part, Reading>);

impl Observed {
    fn objects(&self, part: Part) -> &[DynamicObject] {
        self.0.get(&part).and_then(|reading| reading.as_deref().ok()).unwrap_or_default()
    }

    fn errors(&self, parts: &[Part]) -> Vec<String> {
        parts.iter().filter_map(|part| self.0.get(part)?.as_ref().err().cloned()).collect()
    }

    fn decode<K: DeserializeOwned>(&self, part: Part, errors: &mut Vec<String>) -> BTreeMap<String, K> {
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

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Summary {
    pub(super) pools: Vec<Pool>,
    /// What concerns no one pool: unreadable objects, and MachineOSConfigs without a pool.
    pub(super) pool_problems: Vec<String>,
    pub(super) resource_override: Health,
    pub(super) config_observer: Health,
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
        let mut configs: BTreeMap<_, _> =
            configs.values().map(|config| (config.spec.machine_config_pool.name.as_str(), config)).collect();
        let mut pools: Vec<_> = pools.iter().map(|(name, pool)| Pool::of(pool, configs.remove(&**name), &builds)).collect();
        for pool in pools.iter_mut().filter(|pool| !knows_builds && pool.health.state != State::Degraded) {
            pool.health.state = State::Unknown;
        }
        if problems.is_empty() {
            problems.extend(configs.iter().map(|(pool, config)| {
                format!("MachineOSConfig {} waits for the pool {pool}, which does not exist", config.name_any())
            }));
        }
        Self {
            pools,
            pool_problems: problems,
            resource_override: resource_override(observed),
            config_observer: config_observer(observed),
            leader: Leader::of(observed, now),
        }
    }
}

impl Pool {
    fn of(pool: &MachineConfigPool, config: Option<&MachineOSConfig>, builds: &BTreeMap<String, MachineOSBuild>) -> Self {
        let render = Some(pool.spec.configuration.name.clone()).filter(|name| !name.is_empty());
        let build = config.and_then(|config| builds.get(config.annotations().get(CURRENT_BUILD)?));
        let conditions = pool.status.iter().flat_map(|status| &status.conditions);
        let mut causes: Vec<_> = conditions.filter(|c| c.type_.ends_with("Degraded") && c.is_true()).map(cause).collect();
        let ended_badly = build.and_then(MachineOSBuild::state_condition).filter(|(state, _)| *state > BuildState::Succeeded);
        if let (true, Some((_, condition))) = (causes.is_empty(), ended_badly) {
            causes.push(condition.message.clone());
        }
        let has_image = |config: &MachineOSConfig| {
            config.status.as_ref().and_then(|status| status.observed_generation) == config.metadata.generation
                && build.is_some_and(|build| {
                    Some(&build.spec.machine_config.name) == render.as_ref()
                        && build.image().is_some_and(|image| config.image() == Some(image))
                })
        };
        let unready = config.and_then(|config| config.status.as_ref()?.conditions.iter().find(|c| c.type_ == "Ready" && c.status != "True"));
        let state = if !causes.is_empty() {
            State::Degraded
        } else if render.is_some() && config.is_none_or(has_image) && unready.is_none() {
            State::Ready
        } else {
            causes.extend(unready.map(|condition| condition.message.clone()));
            State::Progressing
        };
        Self {
            name: pool.name_any(),
            health: Health { state, causes },
            paused: pool.spec.paused,
            created: pool.creation_timestamp().map(|time| time.0),
            render,
            build: build.map(|build| Build {
                name: build.name_any(),
                state: build.state().map_or("Pending", BuildState::as_str),
                since: build.state_condition().map(|(_, c)| c.last_transition_time.0).or(build.creation_timestamp().map(|time| time.0)),
            }),
            image: config.and_then(MachineOSConfig::image).map(str::to_owned),
        }
    }
}

fn resource_override(observed: &Observed) -> Health {
    let unread = observed.errors(&[Part::ClusterOverride]);
    let Some(object) = observed.objects(Part::ClusterOverride).first() else { return Health::without_object(unread) };
    let failure = condition(object, "InstallReadinessFailure").filter(Condition::is_true);
    let available = condition(object, "Available");
    let state = match (&failure, &available) {
        (Some(failure), _) if failure.reason != "DeploymentNotReady" => State::Degraded,
        (None, Some(available)) if available.is_true() => State::Ready,
        _ => State::Progressing,
    };
    let mut causes: Vec<_> = failure.or(available.filter(|c| !c.is_true())).iter().map(cause).collect();
    causes.extend(observed.errors(&[Part::Overrides]));
    for object in observed.objects(Part::Overrides) {
        let faults = ["ValidationFailure", "Ignored"].into_iter().filter_map(|name| condition(object, name));
        causes.extend(faults.filter(Condition::is_true).map(|fault| {
            let namespace = object.namespace().unwrap_or_default();
            format!("ResourceOverride {namespace}/{} is not in effect: {}", object.name_any(), cause(&fault))
        }));
    }
    Health { state, causes }
}

fn config_observer(observed: &Observed) -> Health {
    let unread = observed.errors(&[Part::SinkResource, Part::SinkConfigMap, Part::SinkDeployment]);
    let resource = observed.objects(Part::SinkResource).first();
    let config_map = observed.objects(Part::SinkConfigMap).first();
    if !unread.is_empty() || (resource.is_none() && config_map.is_none()) {
        return Health::without_object(unread);
    }
    let degraded = resource.map(|resource| condition(resource, "ConfigObservationDegraded"));
    let mut causes: Vec<_> = degraded.iter().flatten().filter(|c| c.is_true()).map(cause).collect();
    //OBSERVER
    let state = match degraded {
        _ if !causes.is_empty() => State::Degraded,
        Some(None) => State::Progressing,
        _ => State::Ready,
    };
    Health { state, causes }
}

impl Health {
    fn without_object(unread: Vec<String>) -> Self {
        Self { state: if unread.is_empty() { State::Idle } else { State::Unknown }, causes: unread }
    }
}

impl Leader {
    fn of(observed: &Observed, now: Timestamp) -> Self {
        let none = |state, causes| Self { health: Health { state, causes }, holder: None, since: None };
        let unread = observed.errors(&[Part::Lease]);
        if !unread.is_empty() {
            return none(State::Unknown, unread);
        }
        let Some(lease) = observed.objects(Part::Lease).first() else {
            return none(State::Idle, vec!["no Lease: machinist has not run in this namespace, or runs without election".into()]);
        };
        let spec = LeaseSpec::deserialize(&lease.data["spec"]).unwrap_or_default();
        let Some(holder) = spec.holder_identity.filter(|holder| !holder.is_empty()) else {
            return none(State::Degraded, vec!["the last leader has stopped, and nothing is being reconciled".into()]);
        };
        let renewed = spec.renew_time.map(|time| time.0).unwrap_or_default();
        if now.duration_since(renewed).as_secs() > spec.lease_duration_seconds.unwrap_or_default().into() {
            return none(State::Degraded, vec![format!("{holder} has not renewed the Lease since {renewed:.0}")]);
        }
        let health = Health { state: State::Ready, causes: Vec::new() };
        Self { health, holder: Some(holder), since: spec.acquire_time.map(|time| time.0) }
    }
}

fn condition(object: &DynamicObject, name: &str) -> Option<Condition> {
    let conditions = object.data["status"]["conditions"].as_array()?;
    Condition::deserialize(conditions.iter().find(|condition| condition["type"] == name)?).ok()
}

fn cause(condition: &Condition) -> String {
    let parts = [&condition.message, &condition.reason];
    parts.into_iter().find(|part| !part.is_empty()).unwrap_or(&condition.type_).clone()
}
