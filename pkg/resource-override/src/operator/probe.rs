//! Checks that API servers reach the webhook, by a dry run that only the webhook can change.
//!
//! A dry run of a pod would need the right to create pods, and could fail for a quota or Pod
//! Security. So the probe labels the operator's own ConfigMap. A second entry of the webhook
//! configuration, with the same address and CA, sends just that request to the webhook.

use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Patch, PatchParams};
use kube::core::Request;
use kube::{Client, Resource};
use machinist_runtime::ApiErrorExt;
use serde_json::{Value, json};

use super::manifests::Enforcement;
use super::objects::FIELD_MANAGER;
use super::parts::CONFIGURATION;
use crate::names::{PROBE_ANSWER, PROBE_LABEL};

/// An API server takes a moment to load a new configuration, and one lost request is no outage.
const GRACE: Duration = Duration::from_secs(3);
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// Why a probe did not pass.
#[derive(Debug)]
pub(super) enum ProbeError {
    /// The API server refused the dry run, usually because it could not call the webhook.
    Refused(String),
    /// The dry run came back as it was sent.
    Unchanged,
}

/// Sends the dry run, and judges what the API server made of it.
pub(super) async fn send(
    client: &Client,
    namespace: &str,
    enforcement: Enforcement,
) -> Option<ProbeError> {
    let patch = json!({"metadata": {"labels": {PROBE_LABEL: enforcement.probe_label()}}});
    let params = PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..Default::default() };
    let collection = Request::new(ConfigMap::url_path(&(), Some(namespace)));
    let reply = match collection.patch(CONFIGURATION.name, &params.dry_run(), &Patch::Merge(&patch))
    {
        Ok(request) => client.request::<Value>(request).await,
        Err(error) => Err(kube::Error::BuildRequest(error)),
    };
    match reply {
        Ok(object) if object["metadata"]["labels"][PROBE_LABEL] == PROBE_ANSWER => None,
        Ok(_) => Some(ProbeError::Unchanged),
        Err(error) => Some(ProbeError::Refused(error.message())),
    }
}

/// The latest probe.
pub(super) struct Probe {
    /// All that decides how a request gets to the webhook. A probe says nothing of other routes.
    pub(super) route: Value,
    pub(super) error: Option<ProbeError>,
    /// When this route was first probed.
    began: Instant,
    ended: Instant,
}

impl Probe {
    pub(super) fn new(
        earlier: Option<Self>,
        route: Value,
        error: Option<ProbeError>,
        now: Instant,
    ) -> Self {
        let began = earlier.filter(|earlier| earlier.route == route).map_or(now, |it| it.began);
        Self { route, error, began, ended: now }
    }

    /// When to try again, unless the probe passed. Each pause is as long as all before it.
    pub(super) fn retry_at(&self) -> Option<Instant> {
        self.error.as_ref()?;
        Some(self.ended + (self.ended - self.began).clamp(SHORTEST_PAUSE, LONGEST_PAUSE))
    }

    /// When to repeat a probe that has passed, since a firewall can close at any time.
    pub(super) fn repeat_at(&self, interval: Duration) -> Option<Instant> {
        self.error.is_none().then(|| self.ended + interval)
    }

    /// Whether the probe has passed, or has failed for longer than it can on a working route.
    pub(super) fn is_conclusive(&self) -> bool {
        self.error.is_none() || self.ended - self.began >= GRACE
    }

    pub(super) fn check(&self) -> Result<(), String> {
        match &self.error {
            None => Ok(()),
            Some(ProbeError::Unchanged) => {
                Err("the webhook did not change a dry run through the API server".into())
            }
            Some(ProbeError::Refused(message)) => {
                Err(format!("a dry run through the API server failed: {message}"))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retries_slow_down_and_a_new_route_starts_afresh() {
        let failed =
            |earlier, route, at| Probe::new(earlier, json!(route), Some(ProbeError::Unchanged), at);
        let began = Instant::now();
        let (mut probe, mut pauses) = (failed(None, 1, began), Vec::new());
        while pauses.len() < 13 {
            let next = probe.retry_at().unwrap();
            assert_eq!(probe.is_conclusive(), pauses.len() >= 7);
            pauses.push((next - probe.ended).as_millis());
            probe = failed(Some(probe), 1, next);
        }
        assert_eq!(pauses[..4], [50, 50, 100, 200]);
        assert_eq!(pauses[10..], [25_600, 30_000, 30_000]);

        let now = probe.ended;
        let rerouted = failed(Some(probe), 2, now);
        assert!(!rerouted.is_conclusive());
        let passed = Probe::new(Some(rerouted), json!(2), None, now + GRACE);
        assert_eq!((passed.check(), passed.retry_at()), (Ok(()), None));
    }
}
