//! Helpers that read any object's metadata.

use kube::{Resource, ResourceExt};
use serde::de::DeserializeOwned;

/// The value of an annotation.
pub fn annotation<'a>(object: &'a impl Resource, key: &str) -> Option<&'a str> {
    object.annotations().get(key).map(String::as_str)
}

/// The value of an annotation that holds JSON. `None` if it is absent or damaged.
pub fn json_annotation<T: DeserializeOwned>(object: &impl Resource, key: &str) -> Option<T> {
    serde_json::from_str(annotation(object, key)?).ok()
}

/// Whether an owner reference of `object` has the UID of `owner`.
pub fn is_owned_by(object: &impl Resource, owner: &impl Resource) -> bool {
    object.owner_references().iter().any(|r| Some(&r.uid) == owner.meta().uid.as_ref())
}

/// Whether the object's deletion has begun.
pub fn is_terminating(object: &impl Resource) -> bool {
    object.meta().deletion_timestamp.is_some()
}
