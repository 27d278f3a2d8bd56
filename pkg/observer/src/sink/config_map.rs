//! Writes `config.yaml` in a ConfigMap, then rolls the Deployment that mounts it.
//!
//! The roll depends only on the two objects, not on having just written the first. So a crash
//! between the writes loses no roll, and a retry adds none.

use std::collections::BTreeMap;

use anyhow::anyhow;
use k8s_openapi::api::apps::v1 as apps;
use kube::ResourceExt;
use kube::api::Patch;
use kube::core::ObjectMeta;
use machinist_api::keys::OBSERVATION_ERRORS;
use machinist_runtime::{
    ApiErrorExt, Controller, ControllerContext, Filter, Key, Requeue, SyncContext, Syncer,
    Terminal, Writer,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::document::{Document, checksum};
use super::{
    Content, DEGRADED, Observing, WRITE_ERROR, WRITE_FAILED, change_note, is_outdated,
    write_failure,
};
use crate::COMPONENT;
use crate::sources::ConfigMap;
use crate::watched::Watched;

const CONFIG_MAP: &str = "openshift-controller-manager-config";
const FILE: &str = "config.yaml";
const DEPLOYMENT: &str = "openshift-controller-manager";
const CHECKSUM_ANNOTATION: &str = "config-checksum";

pub(crate) fn controller(context: &ControllerContext, observing: Observing) -> Controller {
    let key = |name| Key::namespaced(context.namespace(), name);
    let sink = ConfigMapSink {
        config_map: Watched::new(context, key(CONFIG_MAP)),
        deployment: Watched::new(context, key(DEPLOYMENT)),
        writer: context.writer(COMPONENT),
        observing,
    };
    let spec_changed =
        |old: &Deployment, new: &Deployment| old.metadata.generation != new.metadata.generation;
    sink.observing
        .controller(context, COMPONENT)
        .informer(&sink.config_map.informer, Filter::all().singleton())
        .informer(&sink.deployment.informer, Filter::all().on_update(spec_changed).singleton())
        .build(sink)
}

struct ConfigMapSink {
    observing: Observing,
    config_map: Watched<ConfigMap>,
    deployment: Watched<Deployment>,
    writer: Writer,
}

impl Syncer for ConfigMapSink {
    async fn sync(&self, _: SyncContext) -> anyhow::Result<()> {
        let Some(config_map) = self.config_map.informer.get(&self.config_map.key)? else {
            self.observing.finish(None);
            return Ok(());
        };
        let old_text = config_map.data.get(FILE).map_or("", String::as_str);
        let document = Document::parse(old_text).map_err(|cause| {
            let error = format!("ConfigMap {}: {FILE}: {cause}", self.config_map.key);
            self.observing.report_failure(&*config_map, DEGRADED, &error);
            Terminal(anyhow!(error))
        })?;
        let errors = config_map.annotations().get(OBSERVATION_ERRORS).cloned().unwrap_or_default();
        let stored = Content { config: document.owned.clone(), errors: Some(errors) };

        let (desired, _) = self.observing.desired(&stored).await?;
        let new_text =
            (desired.config != stored.config).then(|| document.text_with(&desired.config));
        let errors = desired.errors.as_deref().filter(|errors| !errors.is_empty());

        let mut written = None;
        if desired != stored {
            let patch = config_map_patch(&config_map, new_text.as_deref(), errors);
            let outcome =
                self.writer.patch::<ConfigMap>(&self.config_map.key, Patch::Merge(&patch)).await;
            if let (Err(error), Some(_)) = (&outcome, &new_text) {
                self.show_refusal(&config_map, error).await;
            }
            written = Some(outcome.map_err(|error| self.failure(&config_map, &error))?.metadata);
            self.observing.now_holds(&desired);
        }
        let rolled = self
            .roll(&config_map, new_text.as_deref().unwrap_or(old_text), written.is_some())
            .await;

        // The diff is only logged: an event would be a third request for each change.
        if new_text.is_some() {
            tracing::info!(
                reason = "ObservedConfigChanged",
                "{}",
                change_note(&stored.config, &desired.config)
            );
        }
        if let Some(errors) = errors.filter(|_| desired.errors != stored.errors) {
            tracing::warn!(reason = DEGRADED, errors, "some paths keep their previous values");
            self.observing.recorder.warning(&*config_map, DEGRADED, errors);
        }
        if let Some(written) = written {
            self.config_map.informer.wait_for_version(&written).await;
        }
        if let Some(rolled) = rolled? {
            self.deployment.informer.wait_for_version(&rolled).await;
        }
        self.observing.finish(errors);
        Ok(())
    }
}

impl ConfigMapSink {
    /// Gives the pod template the checksum of `text`. Returns the Deployment's metadata if that took a write.
    async fn roll(
        &self,
        config_map: &ConfigMap,
        text: &str,
        just_written: bool,
    ) -> anyhow::Result<Option<ObjectMeta>> {
        let deployment = self.deployment.informer.get(&self.deployment.key)?;
        let Some(patch) = deployment.and_then(|deployment| deployment.patch_for(&checksum(text)))
        else {
            return Ok(None);
        };
        // The Deployment may be right, and the cached ConfigMap behind it.
        if !just_written && !self.config_map.is_latest(Some(&config_map.metadata)).await? {
            return Err(Requeue.into());
        }
        let patch = Patch::Json(serde_json::from_value(patch)?);
        let outcome = self.writer.patch::<Deployment>(&self.deployment.key, patch).await;
        Ok(Some(outcome.map_err(|error| self.failure(config_map, &error))?.metadata))
    }

    /// A ConfigMap whose data may not change can still say that it is behind.
    async fn show_refusal(&self, config_map: &ConfigMap, error: &kube::Error) {
        let is_refusal = error.is_permanent() && !is_outdated(error);
        // Each write wakes the controller, so a cause whose text varies must not be followed.
        let shown = config_map.annotations().get(OBSERVATION_ERRORS);
        if !is_refusal || shown.is_some_and(|shown| shown.starts_with(WRITE_FAILED)) {
            return;
        }
        let patch = config_map_patch(config_map, None, Some(&write_failure(error)));
        // If this is refused too, the event and the metric remain.
        let _ = self.writer.patch::<ConfigMap>(&self.config_map.key, Patch::Merge(&patch)).await;
    }

    fn failure(&self, config_map: &ConfigMap, error: &kube::Error) -> anyhow::Error {
        if is_outdated(error) {
            return Requeue.into();
        }
        let message = write_failure(error);
        self.observing.report_failure(config_map, WRITE_ERROR, &message);
        anyhow!(message)
    }
}

fn config_map_patch(current: &ConfigMap, text: Option<&str>, errors: Option<&str>) -> Value {
    let mut patch = json!({"metadata": {
        "resourceVersion": current.metadata.resource_version,
        "annotations": {OBSERVATION_ERRORS: errors},
    }});
    if let Some(text) = text {
        patch["data"] = json!({FILE: text});
    }
    patch
}

/// A Deployment's pod-template annotations.
#[derive(Deserialize, kube::Resource)]
#[resource(inherit = apps::Deployment)]
struct Deployment {
    metadata: ObjectMeta,
    spec: DeploymentSpec,
}

#[derive(Deserialize)]
struct DeploymentSpec {
    template: PodTemplate,
}

#[derive(Deserialize)]
struct PodTemplate {
    metadata: PodMetadata,
}

#[derive(Deserialize)]
struct PodMetadata {
    annotations: Option<BTreeMap<String, String>>,
}

impl Deployment {
    /// The JSON patch that sets the checksum, unless it is set.
    fn patch_for(&self, checksum: &str) -> Option<Value> {
        const ANNOTATIONS: &str = "/spec/template/metadata/annotations";
        let (path, value) = match &self.spec.template.metadata.annotations {
            Some(set) if set.get(CHECKSUM_ANNOTATION).is_some_and(|set| set == checksum) => {
                return None;
            }
            Some(_) => (format!("{ANNOTATIONS}/{CHECKSUM_ANNOTATION}"), json!(checksum)),
            None => (ANNOTATIONS.to_owned(), json!({CHECKSUM_ANNOTATION: checksum})),
        };
        // The generation stops a late write as a resourceVersion would, but the status updates
        // of a rollout under way do not make it fail.
        Some(json!([
            {"op": "test", "path": "/metadata/uid", "value": self.metadata.uid},
            {"op": "test", "path": "/metadata/generation", "value": self.metadata.generation},
            {"op": "add", "path": path, "value": value},
        ]))
    }
}
