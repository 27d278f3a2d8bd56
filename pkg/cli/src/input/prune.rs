//! Which of the cluster's objects go when they are no longer in the files.

use kube::api::ObjectMeta;
use machinist_api::machineconfiguration::GENERATED_BY_ANNOTATION;
use serde::Deserialize;

use super::apply::LAST_APPLIED;
use super::{Kind, Manifest, Manifests};
use crate::finding::Report;

const HELM_RELEASE: &str = "meta.helm.sh/release-name";

#[derive(Deserialize)]
struct Object {
    metadata: ObjectMeta,
}

impl Manifests {
    /// Removes the objects that an earlier apply made and that `files` lack. Returns the others
    /// that `files` lack, apart from those that a controller made.
    pub(crate) fn prune(&mut self, files: &Self) -> Vec<String> {
        let holds = |kind| files.all(kind).next().is_some();
        // Files with only MachineConfigs say nothing about the pools and their settings.
        let is_in_scope = |kind| kind == Kind::MachineConfig || holds(Kind::Pool) || holds(kind);
        let mut kept = Vec::new();
        self.known.retain(|(kind, name), manifest| {
            let metadata = metadata(manifest);
            if files.get(*kind, name).is_some() || !is_in_scope(*kind) || is_generated(&metadata) {
                return true;
            }
            let stays = !was_applied(&metadata);
            if stays {
                kept.push(format!("{} {name}", kind.resource().kind));
            }
            stays
        });
        kept
    }
}

fn metadata(manifest: &Manifest) -> ObjectMeta {
    manifest.decode(&mut Report::default()).map(|Object { metadata }| metadata).unwrap_or_default()
}

fn has_annotation(metadata: &ObjectMeta, key: &str) -> bool {
    metadata.annotations.as_ref().is_some_and(|annotations| annotations.contains_key(key))
}

fn is_generated(metadata: &ObjectMeta) -> bool {
    has_annotation(metadata, GENERATED_BY_ANNOTATION)
        || metadata.owner_references.iter().flatten().any(|owner| owner.controller == Some(true))
}

/// Whether kubectl, Flux, Argo CD or Helm manages the object.
fn was_applied(metadata: &ObjectMeta) -> bool {
    let mut managers = metadata.managed_fields.iter().flatten();
    [LAST_APPLIED, HELM_RELEASE].into_iter().any(|key| has_annotation(metadata, key))
        || managers.any(|it| it.operation.as_deref() == Some("Apply") && it.subresource.is_none())
}
