//! From the name of a kind to its URL.

use std::collections::HashMap;

use parking_lot::Mutex;
use serde_json::Value;

use super::{Api, ApiError, send};
use crate::wait::{Patience, timeout};

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

/// Resources by `Kind` and by `Kind.group`.
pub(super) type Kinds = Mutex<HashMap<String, Resource>>;

#[derive(Clone)]
pub(super) struct Resource {
    api_version: String,
    plural: String,
    namespaced: bool,
}

impl Resource {
    fn collection(&self, api_version: &str, namespace: &str) -> String {
        let root = if api_version.contains('/') { "apis" } else { "api" };
        if self.namespaced && !namespace.is_empty() {
            format!("/{root}/{api_version}/namespaces/{namespace}/{}", self.plural)
        } else {
            format!("/{root}/{api_version}/{}", self.plural)
        }
    }
}

impl Api {
    /// The path that lists `kind`, for use with [`request`](Self::request).
    pub async fn collection_path(&self, kind: &str) -> String {
        let resource = self.resource(kind).await;
        resource.collection(&resource.api_version, &self.namespace)
    }

    /// The path of one object, for use with [`request`](Self::request).
    pub async fn path(&self, kind: &str, name: &str) -> String {
        format!("{}/{name}", self.collection_path(kind).await)
    }

    /// The path of the collection that `object` belongs in, by its own version and namespace.
    pub(super) async fn collection_of(&self, object: &Value) -> String {
        let field =
            |name: &str| object[name].as_str().unwrap_or_else(|| panic!("no {name} in {object}"));
        let group = field("apiVersion").rsplit_once('/').map_or("", |(group, _)| group);
        let resource = self.resource(&format!("{}.{group}", field("kind"))).await;
        resource.collection(
            field("apiVersion"),
            object["metadata"]["namespace"].as_str().unwrap_or(&self.namespace),
        )
    }

    /// Looks up a kind. Waits for it, since discovery lags behind a new CRD.
    pub(super) async fn resource(&self, kind: &str) -> Resource {
        let known = || self.kinds.lock().get(kind).cloned();
        // Not `eventually`, whose closure would keep every request from being `Send`.
        let mut patience = Patience::new(timeout());
        loop {
            if let Some(resource) = known() {
                return resource;
            }
            let failure = self
                .discover()
                .await
                .map_or_else(|error| error.to_string(), |()| "no such kind".into());
            if known().is_none() {
                patience.pause(&format!("the API server serves {kind}"), &failure).await;
            }
        }
    }

    async fn discover(&self) -> Result<(), ApiError> {
        for path in ["/api", "/apis"] {
            let page = send(self.builder("GET", path).header("accept", AGGREGATED)).await?;
            record(&page, &mut self.kinds.lock());
        }
        Ok(())
    }
}

/// The server lists groups and versions in order of preference, so the first of a name wins.
fn record(discovery: &Value, kinds: &mut HashMap<String, Resource>) {
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let text = |value: &Value| value.as_str().unwrap_or_default().to_string();
    for group in items(&discovery["items"]) {
        let name = text(&group["metadata"]["name"]);
        for version in items(&group["versions"]) {
            let api_version =
                format!("{name}/{}", text(&version["version"])).trim_start_matches('/').to_string();
            for listed in items(&version["resources"]) {
                let kind = text(&listed["responseKind"]["kind"]);
                let resource = Resource {
                    api_version: api_version.clone(),
                    plural: text(&listed["resource"]),
                    namespaced: listed["scope"] == "Namespaced",
                };
                kinds.entry(format!("{kind}.{name}")).or_insert_with(|| resource.clone());
                kinds.entry(kind).or_insert(resource);
            }
        }
    }
}
