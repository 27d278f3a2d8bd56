//! Helpers that read any object's metadata.

use kube::{Resource, ResourceExt};

/// The value of an annotation.
pub fn annotation<'a>(object: &'a impl Resource, key: &str) -> Option<&'a str> {
    object.annotations().get(key).map(String::as_str)
}

/// Whether an owner reference of `object` has the UID of `owner`.
pub fn is_owned_by(object: &impl Resource, owner: &impl Resource) -> bool {
    object.owner_references().iter().any(|r| Some(&r.uid) == owner.meta().uid.as_ref())
}

/// Whether the object's deletion has begun.
pub fn is_terminating(object: &impl Resource) -> bool {
    object.meta().deletion_timestamp.is_some()
}
