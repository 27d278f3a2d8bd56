//! The health of the override, the observer and the leader.

use k8s_openapi::api::coordination::v1::LeaseSpec;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::DynamicObject;
use machinist_api::conditions::{READY, STALLED};
use machinist_api::keys::OBSERVATION_ERRORS;
use machinist_api::machineconfiguration::Condition;
use machinist_api::originals::HELD_FOR_DURATIONS;
use md5::{Digest, Md5};
use serde::{Deserialize, Serialize};

use super::health::{Health, State, cause};
use super::observed::{Observed, Part};

pub(super) fn resource_override(observed: &Observed) -> Health {
    let unread = observed.errors(&[Part::ClusterOverride]);
    let Some(object) = observed.objects(Part::ClusterOverride).first() else {
        return Health::without_object(unread);
    };
    let install = condition(object, "InstallReadinessFailure");
    let failure = install.clone().filter(Condition::is_true);
    let available = condition(object, "Available");
    let stalled = condition(object, STALLED).filter(Condition::is_true);
    let state = match (&failure, &available) {
        _ if stalled.is_some() => State::Degraded,
        (Some(failure), _) if failure.reason != "DeploymentNotReady" => State::Degraded,
        _ if is_outdated(object) => State::Progressing,
        (None, Some(available)) if available.is_true() => State::Ready,
        // Unavailable, and nothing is awaited: it has been scaled to zero.
        (None, Some(_)) if install.is_some() => State::Idle,
        _ => State::Progressing,
    };
    let mut causes: Vec<_> =
        stalled.or(failure).or(available.filter(|c| !c.is_true())).iter().map(cause).collect();
    causes.extend(observed.errors(&[Part::Overrides]));
    for object in observed.objects(Part::Overrides) {
        let faults =
            ["ValidationFailure", "Ignored"].into_iter().filter_map(|name| condition(object, name));
        causes.extend(faults.filter(Condition::is_true).map(|fault| {
            let namespace = object.namespace().unwrap_or_default();
            format!(
                "ResourceOverride {namespace}/{} is not in effect: {}",
                object.name_any(),
                cause(&fault)
            )
        }));
    }
    Health { state, causes }
}

/// The worst state of the ConfigObservers and of the observer for OpenShift.
pub(super) fn config_observer(observed: &Observed) -> Health {
    let mut health = openshift_observer(observed);
    // The right to list ConfigObservers in every namespace is optional.
    health.causes.extend(observed.errors(&[Part::Observers]));
    for object in observed.objects(Part::Observers) {
        let ready = condition(object, READY);
        let state = match &ready {
            _ if condition(object, STALLED).is_some_and(|it| it.is_true()) => State::Degraded,
            Some(ready) if ready.is_true() && !is_outdated(object) => State::Ready,
            _ => State::Progressing,
        };
        let name = format!("{}/{}", object.namespace().unwrap_or_default(), object.name_any());
        let unready = ready.filter(|ready| !ready.is_true());
        health.causes.extend(unready.map(|it| format!("ConfigObserver {name}: {}", cause(&it))));
        health.state = match (health.state, state) {
            (State::Idle | State::Ready, _) | (_, State::Degraded) => state,
            (worse, _) => worse,
        };
    }
    health
}

fn openshift_observer(observed: &Observed) -> Health {
    let unread = observed.errors(&[Part::SinkResource, Part::SinkConfigMap, Part::SinkDeployment]);
    let resource = observed.objects(Part::SinkResource).first();
    let config_map = observed.objects(Part::SinkConfigMap).first();
    if !unread.is_empty() || (resource.is_none() && config_map.is_none()) {
        return Health::without_object(unread);
    }
    let degraded = resource.map(|resource| condition(resource, "ConfigObservationDegraded"));
    let mut causes: Vec<_> = degraded.iter().flatten().filter(|c| c.is_true()).map(cause).collect();
    let text =
        config_map.map(|object| object.data["data"]["config.yaml"].as_str().unwrap_or_default());
    if let Some((config_map, text)) = config_map.zip(text) {
        causes.extend(config_map.annotations().get(OBSERVATION_ERRORS).cloned());
        causes.extend(match machinist_yaml::from_str(text) {
            Ok(value) if value.is_object() || value.is_null() => None,
            Ok(_) => Some("config.yaml is not a mapping".to_owned()),
            Err(error) => Some(format!("config.yaml: {error}")),
        });
    }
    let deployment = observed.objects(Part::SinkDeployment).first();
    let awaits_roll = text.zip(deployment).is_some_and(|(text, deployment)| {
        let annotations = &deployment.data["spec"]["template"]["metadata"]["annotations"];
        annotations["config-checksum"] != hex::encode(Md5::digest(text))
    });
    let state = match degraded {
        _ if !causes.is_empty() => State::Degraded,
        _ if awaits_roll => {
            causes.push("the Deployment has not been rolled to the new config.yaml".into());
            State::Progressing
        }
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

#[derive(Debug, PartialEq, Serialize)]
pub(super) struct Leader {
    #[serde(flatten)]
    pub(super) health: Health,
    pub(super) holder: Option<String>,
    pub(super) since: Option<Timestamp>,
}

impl Leader {
    pub(super) fn of(observed: &Observed, now: Timestamp) -> Self {
        let none =
            |state, causes| Self { health: Health { state, causes }, holder: None, since: None };
        let unread = observed.errors(&[Part::Lease]);
        if !unread.is_empty() {
            return none(State::Unknown, unread);
        }
        let Some(lease) = observed.objects(Part::Lease).first() else {
            return none(
                State::Idle,
                vec![
                    "no Lease: machinist runs in another namespace (see -n), without election, or not at all"
                        .into(),
                ],
            );
        };
        let spec = LeaseSpec::deserialize(&lease.data["spec"]).unwrap_or_default();
        let Some(holder) = spec.holder_identity.filter(|holder| !holder.is_empty()) else {
            return none(
                State::Degraded,
                vec!["the last leader has stopped, and nothing is being reconciled".into()],
            );
        };
        let renewed = spec.renew_time.map(|time| time.0).unwrap_or_default();
        if now.duration_since(renewed).as_secs()
            > spec.lease_duration_seconds.unwrap_or_default().into()
        {
            return none(
                State::Degraded,
                vec![format!("{holder} has not renewed the Lease since {renewed:.0}")],
            );
        }
        let causes = live_originals(observed, lease, now);
        let state = if causes.is_empty() { State::Ready } else { State::Degraded };
        let health = Health { state, causes };
        Self { health, holder: Some(holder), since: spec.acquire_time.map(|time| time.0) }
    }
}

/// Why controllers are idle although the holder of `own` leads. Leases that the user may not read
/// are passed over, so that the rights to machinist's namespace are enough for the rest.
fn live_originals(observed: &Observed, own: &DynamicObject, now: Timestamp) -> Vec<String> {
    let mut causes = Vec::new();
    let own_namespace = own.namespace().unwrap_or_default();
    for part in observed.0.keys() {
        let Part::Original(original) = part else { continue };
        for lease in observed.objects(*part).iter().filter(|lease| lease.uid() != own.uid()) {
            let namespace = lease.namespace().unwrap_or_default();
            let spec = LeaseSpec::deserialize(&lease.data["spec"]).unwrap_or_default();
            let holder = spec.holder_identity.unwrap_or_default();
            let age = now.duration_since(spec.renew_time.map(|time| time.0).unwrap_or_default());
            let duration = i64::from(spec.lease_duration_seconds.unwrap_or_default());
            if original.namespaces(&own_namespace).contains(&&*namespace)
                && !holder.is_empty()
                && age.as_secs() < duration * i64::from(HELD_FOR_DURATIONS)
            {
                causes.push(format!(
                    "{holder} holds the Lease {namespace}/{}, so the controller that replaces that program is idle",
                    original.lease
                ));
            }
        }
    }
    causes
}

fn condition(object: &DynamicObject, name: &str) -> Option<Condition> {
    let conditions = object.data["status"]["conditions"].as_array()?;
    Condition::deserialize(conditions.iter().find(|condition| condition["type"] == name)?).ok()
}

/// Whether the conditions describe an earlier spec.
fn is_outdated(object: &DynamicObject) -> bool {
    let conditions = object.data["status"]["conditions"].as_array().into_iter().flatten();
    let seen = conditions.filter_map(|condition| condition["observedGeneration"].as_i64()).max();
    seen.is_some() && seen < object.metadata.generation
}
