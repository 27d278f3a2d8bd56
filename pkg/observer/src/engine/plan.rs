//! Writes a ConfigMap, then rolls the workloads that mount it.
//!
//! A roll depends only on what the objects hold, not on having just written the ConfigMap. So a
//! crash between the writes loses no roll, and a retry adds none.

use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1 as apps;
use k8s_openapi::api::core::v1 as core;
use kube::api::Patch;
use kube::core::ObjectMeta;
use machinist_api::observer::WorkloadKind;
use machinist_runtime::{ApiErrorExt, Key, Writer, json_patch};
use serde::Deserialize;
use serde_json::{Value, json};

/// A ConfigMap's text entries.
#[derive(Clone, Debug, Default, Deserialize, kube::Resource)]
#[resource(inherit = core::ConfigMap)]
pub(crate) struct ConfigMap {
    pub(crate) metadata: ObjectMeta,
    #[serde(default)]
    pub(crate) data: BTreeMap<String, String>,
}

impl ConfigMap {
    /// A missing file counts as an empty one.
    pub(crate) fn text(&self, file: &str) -> &str {
        self.data.get(file).map_or("", String::as_str)
    }
}

/// The pod-template annotations of any [`WorkloadKind`]. An informer of this type watches Deployments.
#[derive(Deserialize, kube::Resource)]
#[resource(inherit = apps::Deployment)]
pub(crate) struct Workload {
    pub(crate) metadata: ObjectMeta,
    spec: WorkloadSpec,
}

impl Workload {
    pub(crate) fn has_checksum(&self, annotation: &str) -> bool {
        let annotations = self.spec.template.metadata.annotations.as_ref();
        annotations.is_some_and(|all| all.contains_key(annotation))
    }
}

#[derive(Deserialize)]
struct WorkloadSpec {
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

/// The writes of one sync. Each is refused if its object has changed since it was read.
#[derive(Debug, Default)]
pub(crate) struct Plan {
    config_map: Option<(Key, Value)>,
    rolls: Vec<(WorkloadKind, Key, Value)>,
}

/// The results of a plan's writes.
pub(crate) struct Executed {
    pub(crate) config_map: Option<ObjectMeta>,
    pub(crate) rolls: Vec<(WorkloadKind, Key, kube::Result<ObjectMeta>)>,
}

impl Plan {
    /// Gives `file` a new text, if there is one, and sets or removes an annotation in the same write.
    pub(crate) fn write(
        &mut self,
        current: &ConfigMap,
        (file, text): (&str, Option<&str>),
        (annotation, value): (&str, Option<&str>),
    ) {
        if text.is_none() && machinist_api::meta::annotation(current, annotation) == value {
            return;
        }
        let mut patch = json!({"metadata": {
            "resourceVersion": current.metadata.resource_version,
            "annotations": {annotation: value},
        }});
        if let Some(text) = text {
            patch["data"] = json!({file: text});
        }
        self.config_map = Some((Key::of(current), patch));
    }

    /// Gives the pod template these annotations, unless it has them. Its other annotations stay.
    pub(crate) fn roll(
        &mut self,
        kind: WorkloadKind,
        current: &Workload,
        checksums: &[(String, String)],
    ) {
        let old = current.spec.template.metadata.annotations.clone().unwrap_or_default();
        let mut new = old.clone();
        new.extend(checksums.iter().cloned());
        if new == old {
            return;
        }
        // The generation stops a late write as a resourceVersion would, but the status updates
        // of a rollout under way do not make it fail.
        let patch = json!([
            {"op": "test", "path": "/metadata/uid", "value": current.metadata.uid},
            {"op": "test", "path": "/metadata/generation", "value": current.metadata.generation},
            {"op": "add", "path": "/spec/template/metadata/annotations", "value": new},
        ]);
        self.rolls.push((kind, Key::of(current), patch));
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.config_map.is_none() && self.rolls.is_empty()
    }

    pub(crate) fn only_rolls(&self) -> bool {
        self.config_map.is_none() && !self.rolls.is_empty()
    }

    /// Fails, and rolls nothing, if the ConfigMap cannot be written. A failed roll stops no other.
    pub(crate) async fn execute(self, writer: &Writer) -> kube::Result<Executed> {
        let mut executed = Executed { config_map: None, rolls: Vec::new() };
        if let Some((key, patch)) = &self.config_map {
            let written = writer.patch::<ConfigMap>(key, Patch::Merge(patch)).await?;
            executed.config_map = Some(written.metadata);
        }
        for (kind, key, patch) in self.rolls {
            let patch = json_patch(patch)?;
            let written = match kind {
                WorkloadKind::Deployment => writer.patch::<Workload>(&key, patch).await,
                WorkloadKind::StatefulSet => writer.patch::<apps::StatefulSet>(&key, patch).await,
                WorkloadKind::DaemonSet => writer.patch::<apps::DaemonSet>(&key, patch).await,
            };
            executed.rolls.push((kind, key, written.map(|written| written.metadata)));
        }
        Ok(executed)
    }

    /// The ConfigMap's patch, and the new pod-template annotations of each workload.
    #[cfg(test)]
    pub(crate) fn writes(&self) -> (&Value, Vec<&Value>) {
        let config_map = self.config_map.as_ref().map_or(&Value::Null, |(_, patch)| patch);
        (config_map, self.rolls.iter().map(|(.., patch)| &patch[2]["value"]).collect())
    }
}

/// Whether a write failed only because the object changed or went since it was read.
pub(crate) fn is_outdated(error: &kube::Error) -> bool {
    // This is all that the server says when a JSON patch's `test` fails.
    let test_failed = matches!(error, kube::Error::Api(status)
        if status.code == 422 && status.message.starts_with("the server rejected our request"));
    error.is_conflict() || error.is_not_found() || test_failed
}
