//! Reads an observer's objects from the server, as its ServiceAccount.
//!
//! Each sync reads afresh. The server checks a watch's rights only when it opens, so a cache would
//! go on delivering values after a right has been revoked.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use kube::core::Request;
use machinist_api::observer::ConfigObserverSpec;
use machinist_runtime::ApiErrorExt;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::decide::Snapshot;
use super::obstacle::{Obstacle, Reason};
use super::reference::Reference;
use super::watch::{Role, Watch, Watcher};
use crate::engine::count_nodes;

/// An aggregated API that hangs must not keep a worker from the other observers for long.
const LONGEST_READ: Duration = Duration::from_secs(10);
/// Keys and values in all the sources of one observer.
const MOST_NODES: usize = 100_000;

#[derive(Default)]
pub(super) struct Reading {
    pub(super) snapshot: Snapshot,
    pub(super) obstacles: Vec<Obstacle>,
    pub(super) watches: Vec<Arc<Watch>>,
}

/// One object's watch, which is kept even if the object is missing, and its JSON.
type Fetched = (Option<Arc<Watch>>, Result<String, Obstacle>);

impl Reading {
    /// Reads the workloads, then the ConfigMap, then the sources. What a write is computed from is
    /// thus never older than the version that the write names, so it cannot undo a newer one.
    pub(super) async fn take(spec: &ConfigObserverSpec, watcher: &Watcher<'_>) -> Self {
        let mut reading = Self::default();
        let workloads: Vec<_> = spec.roll.iter().map(Reference::workload).collect();
        let fetched = join_all(workloads.iter().map(|it| fetch(watcher, it, Role::Workload))).await;
        for ((declared, object), fetched) in spec.roll.iter().zip(&workloads).zip(fetched) {
            let workload = reading.accept(object, fetched);
            reading.snapshot.workloads.extend(workload.map(|it| (declared.kind, it)));
        }

        let config_map = spec.config_map.as_ref().map(Reference::config_map);
        if let Some(config_map) = &config_map {
            let fetched = fetch(watcher, config_map, Role::ConfigMap).await;
            reading.snapshot.config_map = reading.accept(config_map, fetched);
        }

        let mut sources = Vec::new();
        for declared in &spec.sources {
            let source = Reference::source(declared, &watcher.observer.namespace);
            if workloads.iter().chain(&config_map).any(|sink| *sink == source) {
                let message = format!("{source} cannot be a source, as this observer writes it");
                reading.obstacles.push(Obstacle::new(Reason::InvalidSource, message));
            } else {
                sources.push((declared.name.clone(), source));
            }
        }
        let fetched = join_all(sources.iter().map(|it| fetch(watcher, &it.1, Role::Source))).await;
        let mut allowance = MOST_NODES;
        for ((name, source), (watch, json)) in sources.into_iter().zip(fetched) {
            let json = json.and_then(|json| {
                allowance = allowance.checked_sub(count_nodes(&json)).ok_or_else(|| {
                    let message =
                        format!("{source} takes the sources past {MOST_NODES} keys and values");
                    Obstacle::new(Reason::ValueTooLarge, message)
                })?;
                Ok(json)
            });
            let object: Option<Value> = reading.accept(&source, (watch, json));
            reading.snapshot.sources.extend(object.map(|object| (name, (source, object))));
        }
        reading
    }

    fn accept<T: DeserializeOwned>(
        &mut self,
        object: &Reference,
        (watch, json): Fetched,
    ) -> Option<T> {
        let unreadable = |error: serde_json::Error| {
            Obstacle::new(Reason::InvalidSource, format!("{object} does not decode: {error}"))
        };
        let decoded = json.and_then(|json| serde_json::from_str(&json).map_err(unreadable));
        self.watches.extend(watch);
        decoded.map_err(|obstacle| self.obstacles.push(obstacle)).ok()
    }
}

async fn fetch(watcher: &Watcher<'_>, object: &Reference, role: Role) -> Fetched {
    let watch_then_get = async {
        match watcher.watch(object, role).await {
            Ok(watch) => {
                let json = get(watcher, &watch, object, role).await;
                (Some(watch), json)
            }
            Err(obstacle) => (None, Err(obstacle)),
        }
    };
    tokio::time::timeout(LONGEST_READ, watch_then_get).await.unwrap_or_else(|_| {
        let message = format!("cannot read {object}: no answer within {LONGEST_READ:?}");
        (None, Err(Obstacle::new(Reason::RequestFailed, message)))
    })
}

async fn get(
    watcher: &Watcher<'_>,
    watch: &Watch,
    object: &Reference,
    role: Role,
) -> Result<String, Obstacle> {
    let json = match Request::new(&watch.collection).get(&object.name, &Default::default()) {
        Ok(request) => watcher.client.request_text(request).await,
        Err(error) => Err(kube::Error::BuildRequest(error)),
    };
    json.map_err(|error| {
        if !error.is_not_found() {
            return Obstacle::of_request(format_args!("read {object}"), &error);
        }
        let reason = match role {
            Role::Source => Reason::SourceNotFound,
            Role::ConfigMap => Reason::ConfigMapNotFound,
            Role::Workload => Reason::WorkloadNotFound,
        };
        Obstacle::new(reason, format!("{object} does not exist"))
    })
}
