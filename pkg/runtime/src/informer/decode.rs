//! Turns the server's JSON into a cached object, or into a report of why it cannot be one.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ObjectReference;
use kube::core::{ApiResource, ObjectMeta};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::object::{Cached, Object};
use crate::{BadField, Key, from_json};

/// `kubectl apply` keeps a second copy of the object here.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// A decoding error quotes the value, which may be a megabyte long.
const LONGEST_CAUSE: usize = 300;

/// A stored object that does not fit the type of its informer.
///
/// A sync that fails with this error records it as an `InvalidObject` event on that object.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{kind} {}: {field}: {cause}", Key::from(&**.metadata))]
#[non_exhaustive]
pub struct Undecodable {
    api_version: String,
    /// The object's kind.
    pub kind: String,
    /// The object's metadata, which always decodes.
    pub metadata: Arc<ObjectMeta>,
    /// The path of the field at fault, such as `spec.replicas`.
    pub field: String,
    /// What is wrong with that field.
    pub cause: String,
}

impl Undecodable {
    pub(crate) fn reference(&self) -> ObjectReference {
        ObjectReference {
            api_version: Some(self.api_version.clone()),
            kind: Some(self.kind.clone()),
            namespace: self.metadata.namespace.clone(),
            name: self.metadata.name.clone(),
            uid: self.metadata.uid.clone(),
            ..ObjectReference::default()
        }
    }
}

pub(super) type Decoded = Result<Arc<dyn Cached>, Undecodable>;

pub(super) fn decode<K: Object>(resource: &ApiResource, json: &RawValue) -> (Key, Decoded) {
    match from_json::<K>(json.get()) {
        Ok(mut object) => {
            trim(object.meta_mut());
            (Key::of(&object), Ok(Arc::new(object)))
        }
        Err(fault) => {
            let report = report(resource, json, fault);
            (Key::from(&*report.metadata), Err(report))
        }
    }
}

fn report(
    resource: &ApiResource,
    json: &RawValue,
    BadField { field, cause }: BadField,
) -> Undecodable {
    #[derive(Default, Deserialize)]
    struct Any {
        metadata: ObjectMeta,
    }
    let Any { mut metadata } = serde_json::from_str(json.get()).unwrap_or_default();
    trim(&mut metadata);
    Undecodable {
        api_version: resource.api_version.clone(),
        kind: resource.kind.clone(),
        metadata: Arc::new(metadata),
        field,
        cause: cause.chars().take(LONGEST_CAUSE).collect(),
    }
}

fn trim(metadata: &mut ObjectMeta) {
    metadata.managed_fields = None;
    if let Some(annotations) = &mut metadata.annotations {
        annotations.remove(LAST_APPLIED);
    }
    metadata.annotations.take_if(|annotations| annotations.is_empty());
}
