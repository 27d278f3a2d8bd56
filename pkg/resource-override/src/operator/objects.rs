//! A snapshot of the installed objects, and the only place that writes them.

use std::collections::HashMap;

use anyhow::{Context, Result, bail};
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::core::{DynamicObject, Request};
use kube::{Client, Resource};
use machinist_runtime::ApiErrorExt;
use serde_json::{Value, json};

use super::drift::{merge_patch, needs_replacing, repaired};
use super::parts::{self, CERTIFICATE, Part};

pub(super) const FIELD_MANAGER: &str = "machinist-resource-override";

/// A snapshot from the caches can only show that no write is needed. Writes need a snapshot from
/// the API server, since a cache that lags behind our own writes could make us undo them.
pub(super) struct Objects<'a> {
    /// Only for a snapshot that was read from the server.
    client: Option<&'a Client>,
    namespace: &'a str,
    stored: HashMap<Part, Value>,
    /// Whether a snapshot from the caches called for a write.
    pub(super) wants_write: bool,
}

impl<'a> Objects<'a> {
    pub(super) fn cached(namespace: &'a str, stored: HashMap<Part, Value>) -> Self {
        Self { client: None, namespace, stored, wants_write: false }
    }

    pub(super) async fn live(namespace: &'a str, client: &'a Client) -> Result<Self> {
        let mut objects = Self { client: Some(client), ..Self::cached(namespace, HashMap::new()) };
        for part in parts::all() {
            objects.refresh(part).await?;
        }
        Ok(objects)
    }

    pub(super) fn get(&self, part: Part) -> Option<&Value> {
        self.stored.get(&part)
    }

    /// Reads one object from the server.
    pub(super) async fn refresh(&mut self, part: Part) -> Result<()> {
        let request = self.collection(part).get(part.name, &Default::default())?;
        let found = or_absent(self.require_live()?.request(request).await)
            .with_context(|| format!("cannot read {part}"))?;
        self.stored.remove(&part);
        self.stored.extend(found.map(|object| (part, object)));
        Ok(())
    }

    /// Creates the object, or restores the fields in which it differs from `manifest`.
    pub(super) async fn apply(&mut self, part: Part, manifest: &Value) -> Result<()> {
        let Some(stored) = self.get(part) else { return self.create(part, manifest).await };
        let wanted = repaired(stored, manifest);
        if needs_replacing(stored, &wanted) {
            self.remove(part).await?;
            return self.create(part, manifest).await;
        }
        let mut patch = merge_patch(stored, &wanted);
        patch["metadata"]["resourceVersion"] = stored["metadata"]["resourceVersion"].clone();
        let params =
            PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..Default::default() };
        let request = self.collection(part).patch(part.name, &params, &Patch::Merge(&patch))?;
        self.write(part, "update", request).await
    }

    async fn create(&mut self, part: Part, manifest: &Value) -> Result<()> {
        let mut object = repaired(
            &json!({"apiVersion": part.resource().api_version, "kind": part.kind.name}),
            manifest,
        );
        object["metadata"]["name"] = part.name.into();
        let request = if part.kind != CERTIFICATE.kind {
            // Unlike a POST, an apply names the object, so RBAC can confine it to that one.
            self.collection(part).patch(
                part.name,
                &PatchParams::apply(FIELD_MANAGER),
                &Patch::Apply(&object),
            )?
        } else {
            // An apply that arrived late would replace a certificate in use.
            let params = PostParams { field_manager: Some(FIELD_MANAGER.into()), dry_run: false };
            self.collection(part).create(&params, object.to_string().into())?
        };
        self.write(part, "create", request).await
    }

    async fn write(
        &mut self,
        part: Part,
        verb: &str,
        request: http::Request<Vec<u8>>,
    ) -> Result<()> {
        let written = self
            .require_live()?
            .request(request)
            .await
            .with_context(|| format!("cannot {verb} {part}"))?;
        tracing::info!(object = %part, "{verb}d");
        self.stored.insert(part, written);
        Ok(())
    }

    /// Deletes the object as it is in the snapshot, and no later version of it.
    pub(super) async fn remove(&mut self, part: Part) -> Result<()> {
        let Some(metadata) = self.get(part).map(|stored| &stored["metadata"]) else {
            return Ok(());
        };
        if metadata["deletionTimestamp"].is_null() {
            let [uid, resource_version] =
                ["uid", "resourceVersion"].map(|key| metadata[key].as_str().map(String::from));
            let params =
                DeleteParams::background().preconditions(Preconditions { uid, resource_version });
            let request = self.collection(part).delete(part.name, &params)?;
            or_absent(self.require_live()?.request(request).await)
                .with_context(|| format!("cannot delete {part}"))?;
            tracing::info!(object = %part, "deleted");
        }
        self.stored.remove(&part);
        Ok(())
    }

    /// Deletes those of `parts` that a ClusterResourceOverride owns, in order.
    pub(super) async fn remove_owned(
        &mut self,
        parts: impl IntoIterator<Item = Part>,
    ) -> Result<()> {
        for part in parts {
            let owners =
                self.get(part).and_then(|stored| stored["metadata"]["ownerReferences"].as_array());
            if owners.is_some_and(|owners| {
                owners.iter().any(|owner| owner["kind"] == super::manifests::OWNER_KIND)
            }) {
                self.remove(part).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn remove_leftovers(&mut self) -> Result<()> {
        for part in parts::LEFTOVERS {
            self.refresh(part).await?;
            self.remove(part).await?;
        }
        Ok(())
    }

    pub(super) fn require_live(&mut self) -> Result<&'a Client> {
        let Some(client) = self.client else {
            self.wants_write = true;
            bail!("the snapshot is from the caches");
        };
        Ok(client)
    }

    fn collection(&self, part: Part) -> Request {
        Request::new(DynamicObject::url_path(&part.resource(), part.namespace(self.namespace)))
    }
}

fn or_absent(outcome: kube::Result<Value>) -> kube::Result<Option<Value>> {
    match outcome {
        Err(error) if error.is_not_found() => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Someone else wrote first. That is no failure of the installation: the next pass sees their write.
pub(super) fn is_race(error: &anyhow::Error) -> bool {
    error.downcast_ref::<kube::Error>().is_some_and(ApiErrorExt::is_conflict)
}
