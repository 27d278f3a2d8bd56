//! Which kinds the server serves.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kube::Client;
use kube::core::{ApiResource, ObjectMeta};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::watch;

use super::list_watch::{Collection, ListWatch, RetryDelay, Sink, Turns};
use crate::ApiErrorExt;

const LONGEST_POLL: Duration = Duration::from_secs(30);

/// The version of each CRD by its name, or `None` while they cannot be listed.
type Crds = Option<BTreeMap<String, String>>;

/// Answers from the server's discovery documents, so that an answer is never outdated.
#[derive(Clone)]
pub struct AvailableResources {
    client: Client,
    crds: Arc<watch::Sender<Crds>>,
    wanted: Arc<tokio::sync::Notify>,
}

impl AvailableResources {
    pub(crate) fn new(client: Client) -> Self {
        Self { client, crds: Arc::default(), wanted: Arc::default() }
    }

    /// Whether the server serves this group, version and resource now.
    pub async fn is_served(&self, resource: &ApiResource) -> kube::Result<bool> {
        let served = match resource.group.as_str() {
            "" => self.client.list_core_api_resources(&resource.version).await,
            _ => self.client.list_api_group_resources(&resource.api_version).await,
        };
        match served {
            Err(error) if error.is_not_found() => Ok(false),
            served => Ok(served?.resources.iter().any(|served| served.name == resource.plural)),
        }
    }

    /// Waits until the server serves the resource. While its CRD is absent this makes no request:
    /// one metadata-only watch of all CRDs tells when to look again.
    pub async fn wait_until_served(&self, resource: &ApiResource) {
        self.wanted.notify_one();
        let name = format!("{}.{}", resource.plural, resource.group);
        let version = |crds: &Crds| crds.as_ref().map(|crds| crds.get(&name).cloned());
        let mut crds = self.crds.subscribe();
        let mut delay = RetryDelay::new(LONGEST_POLL);
        loop {
            let seen = version(&crds.borrow());
            let known_absent = seen == Some(None);
            tokio::select! {
                () = async { drop(crds.wait_for(|crds| version(crds) != seen).await) } => delay.reset(),
                // Discovery follows a CRD with a lag, and the CRDs may be hidden from us.
                () = tokio::time::sleep(delay.next()), if !known_absent => {}
            }
            let known_absent = version(&crds.borrow()) == Some(None);
            if !known_absent && self.is_served(resource).await.unwrap_or(false) {
                return;
            }
        }
    }

    /// Watches the CRDs from the moment that a kind is first found missing.
    pub(crate) async fn watch_crds(self, watch_timeout: Duration, turns: Turns) {
        self.wanted.notified().await;
        let collection = Collection {
            path: "/apis/apiextensions.k8s.io/v1/customresourcedefinitions".into(),
            labels: None,
            fields: None,
            metadata_only: true,
        };
        let mut sink = CrdVersions { crds: &self.crds, listed: BTreeMap::new() };
        ListWatch { client: self.client.clone(), collection, watch_timeout, turns }
            .run_while_served(&mut sink)
            .await;
    }
}

struct CrdVersions<'a> {
    crds: &'a watch::Sender<Crds>,
    listed: BTreeMap<String, String>,
}

fn name_and_version(object: &RawValue) -> Option<(String, String)> {
    #[derive(Deserialize)]
    struct Crd {
        metadata: ObjectMeta,
    }
    let Crd { metadata } = serde_json::from_str(object.get()).ok()?;
    metadata.name.zip(metadata.resource_version)
}

impl Sink for CrdVersions<'_> {
    fn begin_list(&mut self) {
        self.listed.clear();
    }

    fn listed(&mut self, object: &RawValue) {
        self.listed.extend(name_and_version(object));
    }

    fn end_list(&mut self, _version: &str) {
        self.crds.send_replace(Some(std::mem::take(&mut self.listed)));
    }

    fn changed(&mut self, object: &RawValue, _version: &str) {
        self.crds.send_modify(|crds| crds.get_or_insert_default().extend(name_and_version(object)));
    }

    fn deleted(&mut self, object: &RawValue, _version: &str) {
        if let Some((name, _)) = name_and_version(object) {
            self.crds.send_modify(|crds| drop(crds.get_or_insert_default().remove(&name)));
        }
    }
}
